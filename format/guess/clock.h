#pragma once

#include "format/guess/counter.h"

namespace weir::format::guess {

struct GuessedClock {
    Bits field;
    /// Ticks a second by the arrival times, or 0 if they do not tell.
    double measured = 0;
    /// The round rate that agrees with the measured one, or else that one.
    double rate = 0;
    bool is_round = false;
};

/// Finds a field before the offset `to` that rises from each frame of a source to the next. It keeps clear of
/// the fields `taken`, and has the byte order `order` if that is known.
std::optional<GuessedClock> find_clock(Frames frames, const Predecessors& before, Offset to,
                                       std::span<const Bits> taken, std::optional<ByteOrder> order);

}  // namespace weir::format::guess
