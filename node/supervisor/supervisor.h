#pragma once

#include <mutex>

#include "node/supervisor/assessment_feed.h"
#include "node/supervisor/close_commands.h"
#include "node/supervisor/edge_rates.h"
#include "node/supervisor/run_number.h"
#include "node/supervisor/stop_order.h"
#include "node/supervisor/supervised_device.h"

namespace weir::node {

/// Takes one run: starts a node's devices, connects them, restarts those that die, and ends the run. It is
/// not on the data path.
///
/// It makes every link's socket itself and hands the ends to the two devices. So no link has a name: there is
/// nothing to clean up, nothing for two nodes to share, and nothing for another process to attach to.
class Supervisor {
public:
    /// The owner waits on `waiter`, which SIGCHLD must wake. A finished supervisor leaves no watch in it.
    Supervisor(NodeConfig config, Waiter& waiter, KeptDevices& kept);

    /// Starts the devices.
    void begin(const RunClaim& claim);
    /// Call it after each wait, and by deadline(), until finished().
    void step();
    Instant deadline() const;

    /// Stops the boards, and drains.
    void stop();
    /// Kills every device and `on_close` command.
    void stop_at_once(const std::string& reason);
    /// Throws Error unless data is being taken.
    void set_paused(bool paused);
    /// Whether every readout has heard of the last set_paused().
    bool pause_is_settled() const;
    /// Set before begin(). Until it is cleared, the run outlasts the senders that have come so far.
    void expect_senders(bool expected);
    /// Sends a trigger to that device, or with null to each. Returns their names.
    Value trigger(const Value& name);

    monitoring::NodeState state() const { return state_.state; }
    bool has_started() const { return started_ != never; }
    /// Whether every device has ended. `on_close` commands may still run.
    bool all_over() const;
    bool finished() const { return state_.state == monitoring::NodeState::finished; }

    /// Any thread may call it, also before begin() and when it has finished.
    monitoring::NodeStatus status() const;

    /// Whether a device refused its configuration.
    bool refused() const;

private:
    void take_message(DeviceIndex from, const runtime::Control& message);
    void add_error(const std::string& error);
    void introduce(DeviceIndex device);
    void connect(EdgeIndex edge);
    void cut_off(DeviceIndex reporter, const runtime::Control& message);

    void look_at_devices(Instant time, Duration passed);
    bool is_stranded(DeviceIndex device) const;
    void end_links(DeviceIndex device);
    void device_over(DeviceIndex device);
    void end_outputs(DeviceIndex device);
    bool strands_a_lane(DeviceIndex failed) const;
    void start_if_ready();
    void check_stop_after(Instant time);
    void check_drain(Duration passed);
    void give_up_stuck(const std::string& reason);
    bool only_sinks_are_left() const;
    void report_unwritten();
    void stop_those_due();
    void finish();
    void show_state();
    monitoring::NodeStatus status_for_assessment();

    const NodeConfig config_;
    /// Devices with the same type and options share a tracker.
    std::map<std::string, PoisonTracker> poisons_;
    std::vector<std::unique_ptr<SupervisedDevice>> devices_;
    /// The number of each edge's latest connection.
    std::vector<std::uint32_t> connections_;
    std::uint32_t last_connection_ = 0;
    CloseCommands close_commands_;
    StopOrder stop_order_;
    LossyEnds lossy_ends_{config_};
    /// See WriteMarks.
    SharedMemory write_marks_;
    EdgeRates rates_;
    AssessmentFeed assessments_{config_, devices_, [this] { return status_for_assessment(); }};

    /// What the supervisor itself knows; the devices' own counts are added for each reader.
    monitoring::NodeStatus state_;
    /// When the run started, plus the length of its pauses.
    Instant started_ = never;
    Instant ended_ = never;
    bool stopping_ = false;
    /// A device has been given up in the stop, and what that has lost is not yet among the errors.
    bool gave_up_ = false;
    bool expects_senders_ = false;
    Instant paused_ = never;
    Instant stepped_ = now();
    std::uint64_t progress_ = 0;
    Duration stalled_{};

    struct Shown {
        monitoring::NodeStatus state;
        Instant started = never;
        Instant ended = never;
    };
    mutable std::mutex mutex_;
    Shown shown_;
};

}  // namespace weir::node
