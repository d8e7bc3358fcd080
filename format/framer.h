#pragma once

#include <vector>

#include "format/format.h"

namespace weir::format {

/// Where a frame lies in the bytes that were scanned.
struct FrameSpan {
    std::uint32_t offset;
    std::uint32_t length;
};

/// What comes after the bytes being scanned.
enum class Ending {
    /// More of the same stream.
    open,
    /// More of the same stream, but a short USB packet or a DMA end-of-packet stands here.
    transfer,
    /// Nothing, or a gap: a frame that is not whole now never will be.
    closed,
};

/// Finds frames. It neither allocates nor keeps a pointer to the data. One thread uses it.
class Framer {
public:
    struct Scan {
        /// Bytes that are dealt with: frames, padding, skipped bytes and those of frames that are too large.
        std::size_t consumed = 0;
        std::size_t frames = 0;
        std::size_t skipped = 0;
        /// Frames that were passed over only because they are longer than `longest`. Each counts once, at its
        /// header, and its bytes are not `skipped`.
        std::size_t too_large = 0;
        std::size_t too_large_bytes = 0;
    };

    /// Where a framer stands while it passes over bytes. All is 0 behind a frame.
    struct Slip {
        enum class Unended : std::uint8_t { no, skipped, too_large };

        /// How far it is past a word, as the last frame aligned them.
        std::uint32_t phase = 0;
        /// What is still to come of a frame that is too large, and whose header gave its length.
        std::uint32_t too_large_left = 0;
        /// It is inside a frame that outgrew the limit, and looks for that frame's end.
        Unended unended = Unended::no;
    };

    /// `longest` is the most bytes that the caller can hold in one piece. No frame is longer, and scan()
    /// makes progress whenever it is given that many. With `length: any`, longer data is cut into several
    /// frames. With `length: transfer`, exactly that many may still be a frame, so progress takes one more
    /// byte or an ending. Throws UsageError if `longest` cannot hold a header.
    ///
    /// After a slip, words are aligned anew at a frame that the header of a second one follows. If `longest`
    /// cannot hold both, the first is enough.
    Framer(const Format& format, std::size_t longest);

    /// Finds the frames at the front of a byte stream, until the data or `found` runs out. The next call must
    /// start with the bytes that were not consumed. The frames do not depend on how the stream is cut into
    /// calls, but for `length: any`. After Ending::closed with room left in `found`, all is consumed and the
    /// framer is as new.
    Scan scan(ByteView data, Ending ending, std::span<FrameSpan> found);

    /// Replaces `found` with the frames of a datagram. Returns false, with none, when it is malformed.
    bool split(ByteView datagram, std::vector<FrameSpan>& found) const;

    /// How many of the leading datagrams are each one frame, without padding.
    std::size_t count_whole(ByteView memory, std::span<const FrameSpan> datagrams) const;

    /// Whether these bytes are one frame, without its padding.
    bool is_frame(ByteView frame) const;

    /// How much padding the format gives a frame that was found. The data may end before it does.
    std::size_t padding_after(ByteView frame) const;
    /// How many of the next bytes are the padding of the last frame.
    std::size_t padding_due() const { return padding_; }

    /// All that a new framer needs to go on from the first byte that this one has not consumed. 0 when new.
    std::uint64_t state() const;
    void resume(std::uint64_t state);

private:
    Format format_;
    std::size_t reach_;
    /// The longest frame that both the format and the caller allow.
    std::size_t limit_;
    /// What has not yet arrived of the padding after the last frame.
    std::size_t padding_ = 0;
    Slip slip_;
    /// No trailer ends within this many of the bytes not consumed. It only saves searching them again.
    std::size_t searched_ = 0;
};

}  // namespace weir::format
