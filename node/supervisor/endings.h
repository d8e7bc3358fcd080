#pragma once

#include <functional>

#include "node/config/node_config.h"

namespace weir {

/// Says when each device is to be told to stop. Frames carry their own end down the edges, but messages have
/// none, so a device that receives them is stopped only after those that feed it.
class Endings {
public:
    using IsOver = std::function<bool(DeviceIndex)>;

    explicit Endings(const NodeConfig& config);

    /// Whether the device has a reason to end. In a stop of the node, that is when all upstream of it has
    /// ended, but for the devices in a cycle with it. Before, it is when all its senders or all its receivers
    /// have.
    bool is_due(DeviceIndex device, bool stopping, const IsOver& is_over) const;

    /// Whether all that could take its messages have ended.
    bool is_deserted(DeviceIndex device, const IsOver& is_over) const;

private:
    const NodeConfig& config_;
    /// By device, those that a stop waits for.
    std::vector<std::vector<DeviceIndex>> upstream_;
};

}  // namespace weir
