#include "format/context.h"

#include <algorithm>

namespace weir::format {
namespace {

/// A note with totals starts with a count of frames, which never gets this high.
constexpr std::uint64_t context_mark = UINT64_MAX;
/// Beyond this size, the oldest of the contexts that wait for their frames are dropped.
constexpr ByteCount most_waiting_size = 8 * mib;

/// The header and then the state follow it.
struct ContextHead {
    std::uint64_t mark = context_mark;
    std::uint64_t frame = 0;
    std::uint64_t flags = 0;
    std::uint32_t header = 0;
    std::uint32_t state = 0;

    std::size_t size() const { return sizeof(ContextHead) + header + state; }
};
static_assert(sizeof(ContextHead) == 32 && offsetof(ContextHead, header) == 24);

ByteCount context_size(const Context& context) {
    return sizeof(ContextHead) + context.header.size() + context.state.size();
}

bool is_derived(const Context& context) {
    return (context.flags & Context::derived) != 0;
}

}  // namespace

bool needs_context(const Format& format) {
    return format.has_stream_header() || format.has_state();
}

bool is_context(ByteView note) {
    return note.size() >= sizeof(ContextHead) && load<ContextHead>(note.data()).mark == context_mark;
}

void encode_context(const Context& context, std::vector<std::byte>& bytes) {
    const ContextHead head{.frame = context.frame,
                           .flags = context.flags,
                           .header = static_cast<std::uint32_t>(context.header.size()),
                           .state = static_cast<std::uint32_t>(context.state.size())};
    const std::size_t start = bytes.size();
    bytes.resize(start + head.size());
    store(bytes.data() + start, head);
    std::ranges::copy(context.state,
                      std::ranges::copy(context.header, bytes.data() + start + sizeof head).out);
}

std::optional<Context> decode_context(ByteView bytes) {
    if (!is_context(bytes)) {
        return std::nullopt;
    }
    const auto head = load<ContextHead>(bytes.data());
    if (head.size() != bytes.size()) {
        return std::nullopt;
    }
    const ByteView header = bytes.subspan(sizeof head, head.header);
    const ByteView state = bytes.last(head.state);
    return Context{head.frame, head.flags, {header.begin(), header.end()}, {state.begin(), state.end()}};
}

StreamDecoder::StreamDecoder(const Format& format, Decoder::Output output)
    : format_(format), decoder_(format, output) {}

void StreamDecoder::add_context(Context context, std::uint64_t floor) {
    if (!decoder_.header().is_usable()) {
        // Frames that have been parted from their own context most likely had the same header.
        adopt_header(context.header);
    }
    if (next_ && context.frame < *next_) {
        return;
    }
    auto place = std::ranges::lower_bound(waiting_, context.frame, {}, &Context::frame);
    if (place != waiting_.end() && place->frame == context.frame) {
        if (is_derived(context) && !is_derived(*place)) {
            return;
        }
        waiting_size_ -= context_size(*place);
        place = waiting_.erase(place);
    }
    waiting_size_ += context_size(context);
    waiting_.insert(place, std::move(context));
    while (waiting_.size() > 1 && (waiting_[1].frame <= floor || waiting_size_ > most_waiting_size)) {
        drop_first_waiting();
    }
}

void StreamDecoder::drop_first_waiting() {
    waiting_size_ -= context_size(waiting_.front());
    waiting_.pop_front();
}

void StreamDecoder::move_to(std::uint64_t frame) {
    for (; !waiting_.empty() && waiting_.front().frame <= frame; drop_first_waiting()) {
        const Context& context = waiting_.front();
        if ((context.flags & Context::lacks_state) != 0) {
            adopt(context);
        } else if (!is_derived(context) || next_ != context.frame) {
            adopt(context);
            next_ = context.frame;
        }
    }
    if (next_.value_or(0) != frame) {
        note_gap();
    }
}

std::size_t StreamDecoder::decode(std::uint64_t first, std::span<const ByteView> frames) {
    if (frames.empty()) {
        return 0;
    }
    move_to(first);
    if (!waiting_.empty()) {
        frames = frames.first(std::min<std::uint64_t>(frames.size(), waiting_.front().frame - first));
    }
    const std::size_t used = decoder_.decode(frames);
    next_ = first + used;
    return used;
}

void StreamDecoder::adopt_header(ByteView header) {
    if (!std::ranges::equal(header, decoder_.header().bytes())) {
        decoder_.header().read(header, true);
    }
}

void StreamDecoder::start_stream(ByteView header) {
    adopt_header(header);
    decoder_.restore_state({});
}

void StreamDecoder::note_gap() {
    if (!format_.has_sequence()) {
        decoder_.note_loss();
    }
}

void StreamDecoder::adopt(const Context& context) {
    adopt_header(context.header);
    if ((context.flags & Context::lacks_state) == 0) {
        decoder_.restore_state(context.state);
    }
}

Context StreamDecoder::context() const {
    const ByteView header = decoder_.header().bytes();
    Context now{.frame = next_.value_or(0), .header = {header.begin(), header.end()}};
    decoder_.save_state(now.state);
    return now;
}

// The saved form is the present context, and then those that wait. Before the first frame, the present one
// has the flag `lacks_state`.

void StreamDecoder::save(std::vector<std::byte>& bytes) const {
    Context now = context();
    now.flags = next_ ? 0 : Context::lacks_state;
    bytes.clear();
    encode_context(now, bytes);
    for (const Context& waiting : waiting_) {
        encode_context(waiting, bytes);
    }
}

void StreamDecoder::restore(ByteView bytes) {
    for (bool is_first = true; bytes.size() >= sizeof(ContextHead); is_first = false) {
        const std::size_t size = std::min(bytes.size(), load<ContextHead>(bytes.data()).size());
        std::optional<Context> saved = decode_context(bytes.first(size));
        bytes = bytes.subspan(size);
        if (saved && is_first) {
            waiting_.clear();
            waiting_size_ = 0;
            next_ = saved->flags == 0 ? std::optional(saved->frame) : std::nullopt;
            adopt_header(saved->header);
            decoder_.restore_state(saved->state);
        } else if (saved) {
            add_context(std::move(*saved));
        }
    }
}

}  // namespace weir::format
