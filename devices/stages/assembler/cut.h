#pragma once

#include <optional>
#include <span>

#include "devices/stages/assembler/pass.h"

namespace weir::devices {

/// A board does not stop for this many nanoseconds within an image.
inline constexpr WallTime board_pause = 100'000'000;

/// A held packet, as find_cut() needs it.
struct Arrival {
    const runtime::HeldFrame* frame = nullptr;
    Position position = 0;
    /// Its place in the order in which the board sends the parts of an image.
    std::uint32_t rank = 0;
    bool on_trial = false;
    /// Whether it equals an earlier packet, and so may be a network duplicate and not the board's doing.
    bool is_copy = false;
};

/// Where a new acquisition began among the packets of one readout. `first` and `unsure` are frame numbers.
struct Cut {
    /// Packets from here on seem to belong to the new acquisition.
    std::uint64_t first = 0;
    /// Packets from here up to `first` may belong to either acquisition.
    std::uint64_t unsure = 0;
    /// The key stepped back and then continued in order, so the cut needs no further confirmation.
    bool is_clear = false;
};

/// Finds where a new acquisition began. A packet for a used place proves that one has begun, but its earlier
/// packets may have gone into free places. The cut is where the packets stepped back furthest.
///
/// `arrivals` is sorted by frame number, and `cause` is the number of the packet that gave the proof. Packets
/// below `earliest` are known to belong to the old acquisition. `sent` is the highest position sent so far.
Cut find_cut(std::span<const Arrival> arrivals, std::uint64_t cause, std::uint64_t earliest,
             std::uint32_t parts, std::optional<Position> sent);

}  // namespace weir::devices
