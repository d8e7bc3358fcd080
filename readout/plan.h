#pragma once

#include "readout/board.h"
#include "runtime/device.h"

namespace weir::readout {

/// A readout's settings, with every default worked out. Its `longest` is at least every length that is known,
/// and at most the slot less BoardNeeds::room, so that a part of a frame and the driver's next read fit one
/// slot.
struct ReadoutPlan : runtime::PoolPlan {
    /// Null for a source that has no board, such as a downlink.
    const DriverType* driver = nullptr;
    /// The `driver` map, after its schema.
    Value driver_options;
    BoardNeeds needs;
    /// For a readout with `registers`: opens the board, in place of the driver's own open(). The board may
    /// call `end_run` to stop the whole node.
    std::function<std::unique_ptr<Board>(const BoardContext&, std::function<void()> end_run)> open_wrapped;
};

const runtime::DeviceType& readout_type();

/// Checks the readout `name` and sizes its pool. `options` are its keys after its schema, with any name from
/// `formats` already replaced; paths start at `folder`. Throws UsageError with the place.
ReadoutPlan plan_readout(const std::string& name, const Value& options,
                         const std::vector<const DriverType*>& drivers, const std::string& folder);

/// The same for a source without a driver, whose slots must hold frames of `longest` bytes. It has a
/// readout's keys `format`, `pool` and `latency`.
ReadoutPlan plan_source(const std::string& name, const Value& options, ByteCount longest);

}  // namespace weir::readout
