#pragma once

#include "readout/board.h"

namespace weir {

/// Slots that a readout keeps for itself, however many its driver borrows.
inline constexpr std::size_t reserved_slots = 3;

/// A readout's settings, with every default worked out.
struct ReadoutPlan {
    const DriverType* driver = nullptr;
    /// The `driver` map, after its schema.
    Value driver_options;
    BoardNeeds needs;
    Format format;
    /// The longest frame that the readout takes: at least every length that is known, and at most the slot
    /// less BoardNeeds::room, so that a part of a frame and the driver's next read always fit one slot.
    ByteCount longest = 0;
    /// A multiple of the page size, at most 1 GiB.
    ByteCount slot_size = 0;
    /// More than `reserved_slots`.
    std::size_t slots = 0;
    /// The longest that a frame waits in a slot that is part full.
    Duration latency{};
    /// For a readout with `registers`: opens the board, in place of the driver's own open(). The board may
    /// call `end_run` to stop the whole node.
    std::function<std::unique_ptr<Board>(const BoardContext&, std::function<void()> end_run)> open_wrapped;

    /// Room behind the slots for frame tables and notes.
    ByteCount table_size() const { return round_up(std::max(2 * mib, slots * slot_size / 16), page_size); }
    ByteCount memory() const { return slots * slot_size + table_size(); }
};

/// Checks the readout `name` and sizes its pool. `options` are its keys after its schema, with any name from
/// `formats` already replaced; paths start at `folder`. Throws UsageError with the place.
ReadoutPlan plan_readout(const std::string& name, const Value& options,
                         const std::vector<const DriverType*>& drivers, const std::string& folder);

}  // namespace weir
