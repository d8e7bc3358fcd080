#pragma once

#include <functional>
#include <memory>
#include <set>

#include "core/losses.h"
#include "node/supervisor/supervised_device.h"

namespace weir::node {

/// Keeps the devices that store or forward assessments up to date: with this node's own, and with those that
/// its senders have passed on. Such a device asks for the last one before it ends.
class AssessmentFeed {
public:
    using Devices = std::vector<std::unique_ptr<SupervisedDevice>>;

    /// `config` and `devices` outlive it. `status` gives the node's present state.
    AssessmentFeed(const NodeConfig& config, const Devices& devices,
                   std::function<monitoring::NodeStatus()> status);

    /// Takes the messages that concern it, and ignores all others.
    void take_message(DeviceIndex from, const runtime::Control& message);

    /// Sends an assessment that has changed, and the last one to the devices for which it is due.
    void step(Instant time);

    /// Whether the device has done its work, and only waits for the last assessment.
    bool is_waiting(DeviceIndex device) const { return waiting_.contains(device); }

private:
    RunAssessment assess_now(bool is_over) const;
    void look(Instant time);
    void answer(const std::vector<DeviceIndex>& askers, bool is_over);
    void send_to_all(const RunAssessment& assessment);

    const NodeConfig& config_;
    const Devices& devices_;
    std::function<monitoring::NodeStatus()> status_;

    /// The assessment of this node that was sent last. Its serial is 0 before the first.
    RunAssessment own_;
    RunAssessments senders_;
    /// The processes that take assessments, and have not yet had the last.
    std::set<DeviceIndex> listening_;
    std::set<DeviceIndex> waiting_;
    /// The processes that have had the last assessment, and are about to end.
    std::set<DeviceIndex> answered_;
    Instant next_look_{};
    Instant next_count_{};
};

}  // namespace weir::node
