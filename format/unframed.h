#pragma once

#include <optional>
#include <vector>

#include "core/bytes.h"
#include "core/clock.h"

// Everything that a board sent outside its frames travels in separate notes (Batch::is_unframed()), which are
// stored unchanged. Such a note starts with a 64-bit count of the stream's earlier unframed notes. Pieces
// follow, each an UnframedHead and its data. docs/reference/recording-format.md gives the layout.

namespace weir::format {

/// No unframed note is longer, so that every stage and link has room for one.
inline constexpr std::size_t longest_unframed_note = 256 * kib;
/// Longer data is cut into several pieces.
inline constexpr std::size_t longest_unframed_piece = 64 * kib;

enum class UnframedKind : std::uint8_t {
    /// A datagram that does not divide into frames.
    malformed = 1,
    /// Bytes of a stream at which no frame starts.
    skipped = 2,
    /// Bytes of a frame that the pool could not hold.
    too_large = 3,
    /// The padding of the frame before it.
    padding = 4,
    /// The start of a frame that the end of the run cut in two.
    unfinished = 5,
    /// The stream broke off here, or its file ended. It has no data.
    stream_break = 6,
    /// A transfer that gave no frame ended here. It has no data.
    transfer_end = 7,
    /// Its data is a DatagramBorders.
    borders = 8,
    /// Its data is the IpAddress that sent the following frames. Used only with several senders.
    sender = 9,
    /// The same for the following malformed datagrams, in case a corrected format needs their senders.
    malformed_sender = 10,
    /// The run was paused here, and left frames out. It has no data.
    pause = 11,
    /// The header with which the stream starts.
    header = 12,
};

/// From the piece's frame on, `datagrams` datagrams held `frames_each` frames each.
struct DatagramBorders {
    std::uint32_t frames_each = 0;
    std::uint32_t datagrams = 0;
};
static_assert(sizeof(DatagramBorders) == 8);

struct UnframedHead {
    /// The next piece continues the same data.
    static constexpr std::uint8_t continued = 1;
    /// All `length` bytes are equal, and only one is stored.
    static constexpr std::uint8_t uniform = 2;
    /// The datagram was longer than what arrived of it.
    static constexpr std::uint8_t cut_short = 4;

    /// The number of the first frame after this piece.
    std::uint64_t frame = 0;
    WallTime arrival = 0;
    /// At most longest_unframed_piece.
    std::uint32_t length = 0;
    UnframedKind kind = UnframedKind::skipped;
    std::uint8_t flags = 0;
    std::uint16_t reserved = 0;

    std::size_t stored_size() const { return (flags & uniform) != 0 ? 1 : length; }
};
static_assert(sizeof(UnframedHead) == 24 && offsetof(UnframedHead, kind) == 20);

struct UnframedPiece {
    UnframedHead head;
    /// The stored bytes, in the note.
    ByteView stored;

    /// Appends all `head.length` bytes.
    void append_to(std::vector<std::byte>& bytes) const;
};

struct UnframedNote {
    /// Rises by one with each note, so that a reader can detect a missing one.
    std::uint64_t index = 0;
    /// At least one.
    std::vector<UnframedPiece> pieces;
};

/// The index of a note, without a look at its pieces.
inline std::uint64_t unframed_index(ByteView note) {
    return note.size() >= sizeof(std::uint64_t) ? load<std::uint64_t>(note.data()) : 0;
}

/// Nothing if the bytes are no unframed note. The result points into them.
std::optional<UnframedNote> decode_unframed(ByteView bytes);

}  // namespace weir::format
