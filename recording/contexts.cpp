#include "recording/contexts.h"

#include <algorithm>
#include <deque>

#include "recording/census.h"

namespace weir::recording {
namespace {

/// Of the contexts that a file has for frames behind its last one, the next file repeats this many.
constexpr std::size_t most_contexts_ahead = 4;

/// Works out the context behind the stream's last frame in `recording`, from an earlier one.
format::Context follow_to_end(const Recording& recording, std::size_t stream, const format::Format& format,
                              const format::Context& start) {
    format::StreamDecoder decoder(format, format::Decoder::Output::state_only);
    decoder.add_context(start);
    FrameCursor cursor = recording.frames(stream, start.frame);
    std::vector<ByteView> run;
    for (auto frames = cursor.next(); !frames.empty(); frames = cursor.next()) {
        while (!frames.empty()) {
            const std::uint64_t first = frames.front().number;
            run.clear();
            while (run.size() < frames.size() && frames[run.size()].number == first + run.size()) {
                run.push_back(frames[run.size()].bytes);
            }
            frames = frames.subspan(decoder.decode(first, run));
        }
    }
    format::Context end = decoder.context();
    end.flags = format::Context::derived;
    return end.frame > start.frame ? end : start;
}

}  // namespace

ContextCursor::ContextCursor(const Recording& recording, std::size_t stream, const format::Format& format,
                             std::uint64_t from)
    : file_(recording.states_),
      stream_(recording.streams().at(stream).info.id),
      keeps_state_(to_json(format.description()) == recording.streams()[stream].info.format) {
    const std::vector<Recording::Stretch>& stretches = recording.contexts_.at(stream_);
    // The last context at or before `from` is at or behind this frame.
    std::uint64_t least = 0;
    for (const Recording::Stretch& stretch : stretches) {
        least = std::max(least, stretch.extent.first <= from ? stretch.extent.first : 0);
    }
    for (const Recording::Stretch& stretch : stretches) {
        if (stretch.extent.last >= least) {
            queue_.emplace(std::pair(stretch.extent.first, 0), Input{.stretch = &stretch});
        }
    }
    ahead_ = read();
}

std::optional<format::Context> ContextCursor::read() {
    while (!queue_.empty()) {
        const Input input = queue_.extract(queue_.begin()).mapped();
        ChunkFile& file = file_.open(input.stretch->file);
        if (!input.head) {
            const Extent& row = input.stretch->extent;
            file.walk(row.begin, row.end, [&](const ChunkHead& head, ByteCount offset) {
                if (head.kind == ChunkKind::context && head.stream == stream_) {
                    queue_.emplace(std::pair(head.first, head.last), Input{input.stretch, head, offset});
                }
            });
        } else if (file.read_body(*input.head, input.offset, body_)) {
            std::optional<format::Context> context = format::decode_context(body_);
            if (context && context->frame == input.head->first) {
                if (!keeps_state_) {
                    context->flags |= format::Context::lacks_state;
                    context->state.clear();
                }
                return context;
            }
            file.pass_over(input.offset, input.head->size(), "a context makes no sense");
        }
    }
    return std::nullopt;
}

std::optional<format::Context> ContextCursor::next() {
    return std::exchange(ahead_, read());
}

const format::Context* ContextCursor::latest(std::uint64_t frame) {
    while (ahead_ && (!current_ || ahead_->frame <= frame)) {
        current_ = next();
    }
    return current_ ? &*current_ : nullptr;
}

void ContextCursor::feed(format::StreamDecoder& decoder, std::uint64_t last) {
    // The first context has the header also for frames before it.
    while (ahead_ && (!current_ || ahead_->frame <= last)) {
        current_ = next();
        decoder.add_context(current_.value());
    }
}

Bytes contexts_after(const std::string& path, std::span<const Extent> index, std::uint32_t tag) {
    const Recording recording({path});
    Bytes chunks;
    for (std::size_t stream = 0; stream < recording.streams().size(); ++stream) {
        const std::uint64_t id = recording.streams()[stream].info.id;
        std::uint64_t end = 0;
        bool has_contexts = false;
        for (const Extent& row : index) {
            end = row.stream == id && row.kind() == ChunkKind::frames ? std::max(end, row.last + 1) : end;
            has_contexts |= row.stream == id && row.kind() == ChunkKind::context;
        }
        if (!has_contexts) {
            continue;
        }
        const format::Format format = format_of(recording.streams()[stream]);
        ContextCursor cursor(recording, stream, format, end);
        std::deque<format::Context> carried;
        if (const format::Context* last = cursor.latest(end)) {
            const bool is_behind = last->frame < end && format.has_state();
            carried.push_back(is_behind ? follow_to_end(recording, stream, format, *last) : *last);
        }
        while (std::optional<format::Context> ahead = cursor.next()) {
            carried.push_back(std::move(*ahead));
            if (carried.size() > 1 + most_contexts_ahead) {
                carried.erase(carried.begin() + 1);
            }
        }
        for (const format::Context& context : carried) {
            Bytes body;
            format::encode_context(context, body);
            append_chunk(
                chunks, {.kind = ChunkKind::context, .tag = tag, .stream = id, .first = context.frame}, body);
        }
    }
    return chunks;
}

}  // namespace weir::recording
