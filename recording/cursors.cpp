#include <algorithm>

#include "recording/reader.h"

namespace weir::recording {

FrameCursor Recording::frames(std::size_t stream, std::uint64_t from) const {
    return {*this, stream, from};
}

FrameCursor::FrameCursor(const Recording& recording, std::size_t stream, std::uint64_t from)
    : file_(recording.states_), stream_(recording.streams().at(stream).info.id), next_(from), start_(from) {
    for (const auto& stretch : recording.stretches_.at(stream_)) {
        if (stretch.extent.last >= from) {
            queue_.emplace(stretch.extent.first, Input{.stretch = &stretch});
        }
    }
}

std::span<const RecordedFrame> FrameCursor::next(std::size_t most) {
    frames_.clear();
    while (frames_.empty() && most != 0 && !queue_.empty()) {
        auto node = queue_.extract(queue_.begin());
        Input& input = node.mapped();
        if (input.stretch != nullptr) {
            find_chunks(*input.stretch);
            continue;
        }
        if (input.runs.empty() && !read_chunk(input)) {
            continue;
        }
        give(input, queue_.empty() ? UINT64_MAX : queue_.begin()->first, most);
        if (input.run < input.runs.size()) {
            node.key() = std::max(next_, input.runs[input.run].first);
            queue_.insert(std::move(node));
        } else {
            // The frames point into the body, so it stays until the next chunk is read into it.
            spare_ = std::move(input.body);
        }
    }
    return frames_;
}

void FrameCursor::find_chunks(const Recording::Stretch& stretch) {
    ChunkFile& file = file_.open(stretch.file);
    const Extent& row = stretch.extent;
    const auto enter = [&](const ChunkHead& head, ByteCount offset) {
        if (head.kind != ChunkKind::frames || head.stream != stream_) {
            return;
        }
        // The merge order and the callers' buffer sizes rely on the index.
        if (head.first < row.first || head.last > row.last || head.longest > row.longest) {
            file.pass_over(offset, head.size(), "the chunk does not agree with the index");
        } else if (head.last >= start_) {
            queue_.emplace(head.first, Input{.file = stretch.file, .offset = offset, .head = head});
        }
    };
    file.prefetch(row.begin, row.end);
    file.walk(row.begin, row.end, enter);
}

bool FrameCursor::read_chunk(Input& input) {
    ChunkFile& file = file_.open(input.file);
    if (!file.read_body(input.head, input.offset, spare_)) {
        return false;
    }
    if (!decode_runs(input.head, spare_, input.runs)) {
        file.pass_over(input.offset, input.head.size(), "the frame table does not fit its chunk");
        return false;
    }
    input.body = std::move(spare_);
    if (!std::ranges::is_sorted(input.runs, {}, &FrameRun::first)) {
        std::ranges::sort(input.runs, {}, &FrameRun::first);
    }
    return true;
}

/// Takes runs until one starts past `limit`, the lowest number that another input may have.
void FrameCursor::give(Input& input, std::uint64_t limit, std::size_t most) {
    for (; input.run < input.runs.size(); ++input.run) {
        const FrameRun& run = input.runs[input.run];
        if (run.first > std::max(limit, next_)) {
            return;
        }
        for (next_ = std::max(next_, run.first); next_ < run.end(); ++next_) {
            if (frames_.size() == most) {
                return;
            }
            const std::byte* frame = input.body.data() + run.offset + (next_ - run.first) * run.length;
            frames_.push_back({next_, run.arrival, {frame, run.length}});
        }
    }
}

UnframedCursor::UnframedCursor(const Recording& recording, std::size_t stream, std::uint64_t from)
    : file_(recording.states_), stream_(recording.streams().at(stream).info.id), next_(from) {
    for (const auto& stretch : recording.unframed_.at(stream_)) {
        if (stretch.extent.last >= from) {
            queue_.emplace(stretch.extent.first, Input{.stretch = &stretch});
        }
    }
}

std::optional<format::UnframedNote> UnframedCursor::next() {
    while (!queue_.empty()) {
        const Input input = queue_.extract(queue_.begin()).mapped();
        ChunkFile& file = file_.open(input.stretch->file);
        if (!input.head) {
            const Extent& row = input.stretch->extent;
            file.walk(row.begin, row.end, [&](const ChunkHead& head, ByteCount offset) {
                if (head.kind == ChunkKind::unframed && head.stream == stream_ && head.first != UINT64_MAX) {
                    queue_.emplace(head.first, Input{input.stretch, head, offset});
                }
            });
        } else if (input.head->first >= next_ && file.read_body(*input.head, input.offset, body_)) {
            if (std::optional<format::UnframedNote> note = format::decode_unframed(body_)) {
                next_ = input.head->first + 1;
                return note;
            }
            file.pass_over(input.offset, input.head->size(), "the pieces do not fit their chunk");
        }
    }
    return std::nullopt;
}

}  // namespace weir::recording
