#pragma once

#include <optional>
#include <span>

#include "devices/stages/assembler/pass.h"

namespace weir::devices {

/// A packet that a pass holds, as find_cut() needs it.
struct Arrival {
    const runtime::HeldFrame* frame = nullptr;
    Position position = 0;
    /// Its place in the order in which the board sends the parts of an image.
    std::uint32_t rank = 0;
    bool on_trial = false;
    /// It equals an earlier packet, so it may be the network's and say nothing of the board.
    bool is_copy = false;
};

/// Where a new acquisition began among the packets of one readout. Both are frame numbers.
struct Cut {
    /// From here on, packets seem to be of the new acquisition.
    std::uint64_t first = 0;
    /// From here to `first`, they may be of either.
    std::uint64_t unsure = 0;
    /// It stepped back to a lower key and has gone on in order, so later packets need not confirm the cut.
    bool is_clear = false;
};

/// A packet for a used place proves that an acquisition has begun, but earlier packets of that may have found
/// free places. The acquisition began where the packets stepped back furthest.
///
/// `arrivals` are by rising number, and `cause` is the number of the packet that proved it. Packets below
/// `earliest` are known to be of the old acquisition. `sent` is the highest position that has gone out.
Cut find_cut(std::span<const Arrival> arrivals, std::uint64_t cause, std::uint64_t earliest,
             std::uint32_t parts, std::optional<Position> sent);

}  // namespace weir::devices
