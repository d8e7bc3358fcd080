#pragma once

#include <memory>
#include <span>

#include "node/supervisor/assessment_feed.h"
#include "node/supervisor/supervised_device.h"

namespace weir {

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

}  // namespace weir
