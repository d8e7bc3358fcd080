#pragma once

#include <functional>
#include <memory>
#include <span>

#include "monitoring/status.h"
#include "node/config/node_config.h"
#include "node/supervisor/assessment_feed.h"
#include "node/supervisor/supervised_device.h"

namespace weir::node {

/// Says when each device is to be told to stop. Frames carry their own end down the edges, but messages have
/// none, so a device that receives them is stopped only after those that feed it.
class StopOrder {
public:
    using IsOver = std::function<bool(DeviceIndex)>;

    explicit StopOrder(const NodeConfig& config);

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

/// Keeps a sink on a lossy branch from holding the end of the run, as Kafka without a broker would. The
/// senders of the lossy links have given up its frames and counted them, so nothing is lost by ending it.
class LossyEnds {
public:
    explicit LossyEnds(const NodeConfig& config);

    /// Returns the sinks that are stuck although their lossy links have ended. `passed` is the time since the
    /// last call. A recorder that only waits for the run's last assessment is not stuck.
    std::vector<DeviceIndex> find_stuck(std::span<const std::unique_ptr<SupervisedDevice>> devices,
                                        const AssessmentFeed& assessments, Duration passed);

    /// How long a stop may stand still. The senders of lossy links get time to give up, even if the drain is
    /// shorter.
    Duration drain() const { return drain_; }

private:
    struct Sink {
        DeviceIndex device = 0;
        /// The senders of the lossy links at which its branch starts.
        std::vector<DeviceIndex> senders;
        /// How long it may stand still without showing `trouble`.
        Duration patience{};
        std::uint64_t progress = 0;
        Duration stalled{};
    };

    std::vector<Sink> sinks_;
    Duration drain_;
};

/// " for disk (its trouble)" with each device that has one, or nothing.
std::string troubles_text(const monitoring::NodeStatus& status);

/// When a stop has stalled: the devices to give up, so that the others can drain and close their files. It
/// names one at least, unless all are over.
std::vector<DeviceIndex> find_stuck_devices(const monitoring::NodeStatus& status);

/// After a forced stop: a line for each sink that was cut off, with the frames that it lacks and its trouble.
std::vector<std::string> unwritten_frames(const monitoring::NodeStatus& status);

}  // namespace weir::node
