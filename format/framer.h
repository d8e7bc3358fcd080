#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "format/format.h"

namespace weir::format {

class StreamHeader;

/// A longer `stream_header` is refused.
inline constexpr ByteCount longest_stream_header = 192 * kib;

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

/// Finds frames. It keeps no pointer to the data, and allocates only for a stream's header. One thread uses
/// it.
///
/// A format with a `stream_header` or with `length: layout` is compiled to machine code, which may throw
/// Error.
class Framer {
public:
    struct Scan {
        /// The bytes used up: the stream's header, frames, padding, skipped bytes and frames that are too
        /// large.
        std::size_t consumed = 0;
        std::size_t frames = 0;
        std::size_t skipped = 0;
        /// Frames dropped only because they are longer than `longest`. Each counts once, at its header, and
        /// its bytes do not count as `skipped`.
        std::size_t too_large = 0;
        std::size_t too_large_bytes = 0;
        /// Whether the scan has read the stream's header, which may be empty. It has then done nothing else,
        /// so the caller must scan again.
        bool has_header = false;
        /// The length of that header.
        std::size_t header = 0;
    };

    /// The framer's state while it skips bytes. Everything is 0 right after a frame.
    struct Slip {
        enum class Unended : std::uint8_t { no, skipped, too_large };

        /// The offset from a word boundary, as aligned by the last frame.
        std::uint32_t phase = 0;
        /// The bytes still to come of an oversized frame whose header gave its length.
        std::uint32_t too_large_left = 0;
        /// Set inside a frame that outgrew the limit, while the framer looks for its end.
        Unended unended = Unended::no;
        /// For `length: layout`: the work that the search has done beyond what the skipped bytes allow.
        std::uint32_t debt = 0;
    };

    /// `longest` is the most bytes that the caller can hold contiguously. No frame is longer, and scan()
    /// always makes progress when given that many. With `length: any`, longer data is cut into several
    /// frames. With `length: transfer`, exactly that many may still be a frame, so progress needs one more
    /// byte or an ending. Throws UsageError if `longest` cannot hold a header.
    ///
    /// After skipping bytes, the framer realigns its words at a frame that is followed by a valid header. If
    /// `longest` cannot hold both, the frame alone is enough.
    Framer(const Format& format, std::size_t longest);
    Framer(Framer&&) noexcept;
    Framer& operator=(Framer&&) noexcept;
    ~Framer();

    /// Finds the frames at the front of a byte stream, until the data or `found` runs out. The next call must
    /// start with the bytes that were not consumed. Except with `length: any`, the frames do not depend on
    /// how the stream is split into calls. After Ending::closed with room left in `found`, all data is
    /// consumed and the framer is reset, unless the scan has stopped behind a header.
    ///
    /// The stream's header is read first, and again after Ending::closed. It must fit `longest`. If it does
    /// not match, a format with a magic or a `match` goes on with the last header. Any other format cannot
    /// tell where its frames start, so the whole stream is skipped.
    Scan scan(ByteView data, Ending ending, std::span<FrameSpan> found);

    /// Replaces `found` with the frames of a datagram. Returns false, with none, when it is malformed. A
    /// datagram has no stream header.
    bool split(ByteView datagram, std::vector<FrameSpan>& found) const;

    /// How many of the leading datagrams are each one frame, without padding.
    std::size_t count_whole(ByteView memory, std::span<const FrameSpan> datagrams) const;

    /// Whether these bytes are one frame, without its padding.
    bool is_frame(ByteView frame) const;

    /// The padding that the format puts after a found frame. The data may end inside that padding.
    std::size_t padding_after(ByteView frame) const;
    /// How many of the next bytes are the padding of the last frame.
    std::size_t padding_due() const { return padding_; }

    /// The last stream header that was found. It stays when its stream ends. See format/decode/decoder.h.
    const StreamHeader& header() const { return *header_; }
    /// Why the last stream's header was refused, or empty. It lives as long as the format.
    std::string_view header_flaw() const { return header_flaw_; }

    /// Lets a new framer resume at the first byte that this one has not consumed. It is 0 at the start of a
    /// stream, and never 0 behind a stream's header.
    std::uint64_t state() const;
    void resume(std::uint64_t state);
    /// Goes on at the start of a frame, behind the stream's header.
    void resume_at_frame();
    /// Gives this framer the header().bytes() of an earlier one. Only resume() says whether the next bytes
    /// are a header. Returns false, and changes nothing, if the bytes do not match.
    bool resume_header(ByteView bytes);
    /// Whether no padding is due and nothing is being skipped. Without a `stream_header`, state() is then 0.
    bool is_between_frames() const;

private:
    /// How far the framer is with the stream's header. It stays `due` for a format that has none.
    enum class Opening : std::uint8_t { due, passed, refused };

    /// Returns whether the scan goes on to frames.
    bool open_stream(ByteView data, Ending ending, Scan& scan);

    Format format_;
    std::unique_ptr<StreamHeader> header_;
    std::string_view header_flaw_;
    bool has_stream_header_;
    Opening opening_ = Opening::due;
    std::size_t reach_;
    /// The longest frame that both the format and the caller allow.
    std::size_t limit_;
    /// What has not yet arrived of the padding after the last frame.
    std::size_t padding_ = 0;
    Slip slip_;
    /// This many unconsumed bytes are known to hold no end of a trailer. It only avoids searching them again.
    std::size_t searched_ = 0;
};

}  // namespace weir::format
