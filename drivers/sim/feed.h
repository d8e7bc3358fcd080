#pragma once

#include <array>
#include <optional>

#include "readout/board.h"

namespace weir::drivers::sim {

/// The most that a feed delivers in one poll: little enough to be in the cache still when it is framed.
inline constexpr ByteCount burst_bytes = 256 * kib;
inline constexpr std::size_t burst_pieces = 4096;

/// A place in a feed. Zeroes are its start.
struct FeedPosition {
    /// The place in one file, or in the generated frames.
    std::array<std::uint64_t, 4> inner{};
    /// For a playlist: which of its parts, and whether this loop has found any data.
    std::uint64_t loop = 0;
    std::uint64_t part = 0;
    std::uint64_t found_data = 0;
};

/// Where the simulated board's data comes from, before pacing and faults. A piece's arrival is 0 where none
/// was recorded.
class Feed {
public:
    virtual ~Feed() = default;

    /// The next piece, valid until the next call. Nothing means only "not yet", unless ended().
    virtual std::optional<readout::Piece> next() = 0;

    /// Delivers a burst of what next() would give, as fast as it can. Returns false when the pool has no
    /// room.
    virtual bool pour(readout::Intake& intake);

    virtual bool ended() const = 0;

    /// A feed that is opened at this position gives the same pieces from here on.
    virtual FeedPosition position() const = 0;
};

/// Delivers one piece, as having arrived now if it has no time.
void deliver_piece(readout::Intake& intake, readout::Piece piece);

/// How to hand over frames that were found with `original`, to a readout that uses `format`: as they are if
/// it ends frames in the same way, and otherwise as data to be framed anew.
readout::Piece::Kind kind_for(const format::Format& original, const format::Format& format);

}  // namespace weir::drivers::sim
