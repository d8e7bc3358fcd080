#pragma once

#include "format/context.h"
#include "format/framer.h"
#include "readout/board.h"
#include "runtime/output/publisher.h"

namespace weir::readout {

/// Follows a stream's header and its decoder's state, and sends them as contexts: see format/context.h. Only
/// the readout can, because only it sees the frames of a pause, between runs and at a full pool.
///
/// Nothing here waits or commits. The caller commits what save() returns together with the frames, so a
/// successor goes on with exactly the state that those frames have left.
class ContextKeeper {
public:
    /// It goes on from the publisher's last commit.
    ContextKeeper(const format::Format& format, runtime::Publisher& publisher);

    ByteView header() { return decoder_.decoder().header().bytes(); }
    /// Whether only note_gap() can tell it that frames are absent.
    bool minds_gaps() const { return minds_gaps_; }

    /// Call it for each frame that the board has sent, in order. `numbered` is false for those left out.
    void follow(ByteView data, std::span<const format::FrameSpan> frames, bool numbered);
    /// A new stream starts, with this header and no state.
    void start_stream(ByteView header);
    /// Bytes that fit no frame may have held one. A second call at the same place changes nothing.
    void note_gap();
    /// The board's data broke off.
    void note_break();
    /// Takes over the context of a recording, or of the last run.
    void adopt(const format::Context& context);
    format::Context context() const { return decoder_.context(); }

    /// Whether send() must come before the next frame is numbered.
    bool is_due() const { return schedule_.bytes_left == 0; }
    /// Returns false if the publisher has no room for the note now.
    bool send();

    /// Writes the publisher's next state, and returns its description for the commit.
    runtime::StateRecord save();

private:
    /// It is saved in front of the context, so that a successor sends contexts at the same frames.
    struct Schedule {
        /// The bytes of frames that may still follow the last context.
        ByteCount bytes_left = 0;
        /// 1 if no frame has come since note_gap().
        std::uint64_t in_gap = 0;
    };

    /// The receivers cannot work out what has just happened from the frames.
    void mark_due();

    runtime::Publisher& publisher_;
    format::StreamDecoder decoder_;
    bool has_state_;
    bool minds_gaps_;
    Schedule schedule_;
    runtime::StateRecord saved_;
    bool is_saved_ = true;
    std::vector<ByteView> frames_;
    std::vector<std::byte> encoded_;
};

/// If the piece is a `header` or a `context` whose header fits the format, it gives that header to the
/// framer, which then expects a frame, and returns true.
bool adopt_header(format::Framer& framer, const Piece& piece);

}  // namespace weir::readout
