#pragma once

#include "core/clock.h"
#include "format/format.h"

namespace weir::runtime {

/// Slots that a device keeps for itself, however many its driver borrows.
inline constexpr std::size_t reserved_slots = 3;

/// The pool into which a device writes its frames, with every default worked out.
struct PoolPlan {
    format::Format format;
    /// The longest frame that the device sends.
    ByteCount longest = 0;
    /// A multiple of the page size, at most 1 GiB.
    ByteCount slot_size = 0;
    /// More than `reserved_slots`.
    std::size_t slots = 0;
    /// The longest that a frame waits in a slot that is part full.
    Duration latency{};

    /// Room behind the slots for frame tables and notes.
    ByteCount table_size() const { return round_up(std::max(2 * mib, slots * slot_size / 16), page_size); }
    ByteCount memory() const { return slots * slot_size + table_size(); }
};

/// A driver's own note of a place in its board's data, from which it can give the very same pieces again.
/// Only the cuts in a byte stream may differ.
using DriverCursor = std::array<std::byte, 256>;

}  // namespace weir::runtime
