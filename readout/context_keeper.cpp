#include "readout/context_keeper.h"

#include <algorithm>

#include "core/copy.h"

namespace weir::readout {
namespace {

/// A context is repeated after this many bytes of frames, for receivers that join late or start a new file.
constexpr ByteCount context_interval = mib;
/// A large one is repeated less often: after this many times its own size.
constexpr ByteCount context_share = 128;
/// Every stage and link has room for a note of this size. A longer context goes without its state.
constexpr ByteCount longest_context = 512 * kib;
static_assert(format::longest_stream_header < longest_context / 2);

}  // namespace

ContextKeeper::ContextKeeper(const format::Format& format, runtime::Publisher& publisher)
    : publisher_(publisher),
      decoder_(format, format::Decoder::Output::state_only),
      has_state_(format.has_state()),
      minds_gaps_(format.has_state() && !format.has_sequence()),
      saved_(publisher.committed().state) {
    if (const ByteView saved = publisher.committed_state(); !saved.empty()) {
        schedule_ = load<Schedule>(saved.data());
        decoder_.restore(saved.subspan(sizeof schedule_));
    }
}

void ContextKeeper::mark_due() {
    schedule_.bytes_left = 0;
    is_saved_ = false;
}

void ContextKeeper::follow(ByteView data, std::span<const format::FrameSpan> frames, bool numbered) {
    if (frames.empty()) {
        return;
    }
    frames_.clear();
    ByteCount bytes = 0;
    for (const format::FrameSpan& frame : frames) {
        frames_.push_back(data.subspan(frame.offset, frame.length));
        bytes += frame.length;
    }
    for (std::span<const ByteView> rest = frames_; !rest.empty();) {
        rest = rest.subspan(decoder_.decoder().decode(rest));
    }
    schedule_ = {.bytes_left = schedule_.bytes_left - std::min(schedule_.bytes_left, bytes)};
    is_saved_ = false;
    if (!numbered && has_state_) {
        mark_due();
    }
}

void ContextKeeper::start_stream(ByteView header) {
    decoder_.start_stream(header);
    mark_due();
}

void ContextKeeper::note_gap() {
    if (minds_gaps_ && std::exchange(schedule_.in_gap, 1) == 0) {
        decoder_.note_gap();
        mark_due();
    }
}

void ContextKeeper::note_break() {
    if (has_state_) {
        decoder_.decoder().note_loss();
        mark_due();
    }
}

void ContextKeeper::adopt(const format::Context& context) {
    decoder_.adopt(context);
    schedule_.in_gap = 0;
    mark_due();
}

bool ContextKeeper::send() {
    format::Context context = decoder_.context();
    context.frame = publisher_.totals().frames;
    if (context.header.size() + context.state.size() > longest_context) {
        context.state.clear();
        context.flags = format::Context::lacks_state;
    }
    encoded_.clear();
    format::encode_context(context, encoded_);
    if (!publisher_.add_own_note(encoded_)) {
        return false;
    }
    schedule_.bytes_left = std::max(context_interval, context_share * encoded_.size());
    is_saved_ = false;
    return true;
}

runtime::StateRecord ContextKeeper::save() {
    if (!std::exchange(is_saved_, true)) {
        decoder_.save(encoded_);
        const ByteSpan memory = publisher_.next_state();
        store(memory.data(), schedule_);
        copy_bytes(encoded_, memory.data() + sizeof schedule_);
        saved_ = {.commits = publisher_.committed().state.commits + 1,
                  .size = sizeof schedule_ + encoded_.size()};
    }
    return saved_;
}

bool adopt_header(format::Framer& framer, const Piece& piece) {
    const std::optional<format::Context> context =
        piece.kind == Piece::Kind::context ? format::decode_context(piece.data) : std::nullopt;
    if (!context && piece.kind != Piece::Kind::header) {
        return false;
    }
    const ByteView header = context ? ByteView(context->header) : piece.data;
    if (!framer.resume_header(header) || framer.header().bytes().size() != header.size()) {
        return false;
    }
    framer.resume_at_frame();
    return true;
}

}  // namespace weir::readout
