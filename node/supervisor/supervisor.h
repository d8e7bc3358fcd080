#pragma once

#include <mutex>

#include "node/control/control_socket.h"
#include "node/supervisor/close_commands.h"
#include "node/supervisor/edge_rates.h"
#include "node/supervisor/endings.h"
#include "node/supervisor/run_number.h"
#include "node/supervisor/signals.h"
#include "node/supervisor/supervised_device.h"

namespace weir {

/// Starts a node's devices, connects them, restarts those that die, and ends the run. It is not on the data
/// path.
///
/// It makes every link's socket itself and hands the ends to the two devices. So no link has a name: there is
/// nothing to clean up, nothing for two nodes to share, and nothing for another process to attach to.
class Supervisor {
public:
    Supervisor(const NodeConfig& config, Signals& signals);

    /// Returns when every device has ended. `on_tick` is called about ten times a second until then.
    void run(const RunClaim& claim, const std::function<void()>& on_tick);

    /// Any thread may call it, also before and after run().
    NodeStatus status() const;

    /// Whether a device refused its configuration.
    bool refused() const;

private:
    void take_message(DeviceIndex from, const Control& message);
    void add_error(const std::string& error);
    void introduce(DeviceIndex device);
    void connect(EdgeIndex edge);
    void cut_off(DeviceIndex reporter, const Control& message);

    std::unique_ptr<ControlServer> listen();
    /// Does what `weir ctl` asks.
    Value answer(const Value& request);
    Value trigger(const Value& name);

    void look_at_devices(Instant time, Duration passed);
    bool is_stranded(DeviceIndex device) const;
    void device_over(DeviceIndex device);
    bool strands_a_lane(DeviceIndex failed) const;
    void start_if_ready();
    void check_stop_after(Instant time);
    void check_drain(Duration passed);
    void take_signals();
    void stop();
    void stop_those_due();
    void abort(const std::string& reason);
    bool all_over() const;
    void show_state();

    const NodeConfig& config_;
    Signals& signals_;
    Waiter waiter_;
    /// By device type and options.
    std::map<std::string, Blame> blames_;
    std::vector<std::unique_ptr<SupervisedDevice>> devices_;
    /// The latest, by edge.
    std::vector<std::uint32_t> connections_;
    std::uint32_t last_connection_ = 0;
    CloseCommands close_commands_;
    Endings endings_;
    EdgeRates rates_;

    /// What the supervisor itself knows; the devices' own counts are added for each reader.
    NodeStatus state_;
    Instant started_ = never;
    Instant ended_ = never;
    bool stopping_ = false;
    unsigned stop_signals_ = 0;
    std::uint64_t progress_ = 0;
    Duration stalled_{};

    struct Shown {
        NodeStatus state;
        Instant started = never;
        Instant ended = never;
    };
    mutable std::mutex mutex_;
    Shown shown_;
};

}  // namespace weir
