#pragma once

#include <deque>
#include <map>

#include "core/shared_memory.h"
#include "monitoring/status.h"
#include "node/config/node_config.h"
#include "node/supervisor/kept_devices.h"
#include "node/supervisor/launch_order.h"
#include "node/supervisor/restart_policy.h"
#include "runtime/control.h"

namespace weir::node {

/// The shared memory that the supervisor owns for one device, for the whole run. It only reads it.
class DeviceMemory {
public:
    explicit DeviceMemory(const DeviceConfig& device);

    const runtime::CounterPage& page() const { return page_.as<runtime::CounterPage>(); }
    int page_fd() const { return page_.fd(); }
    int kept_fd() const { return kept_.fd(); }

    /// Adds to `status` all that the device shows of itself. Any thread may call it.
    void read(const NodeConfig& config, DeviceIndex device, monitoring::DeviceStatus& status) const;

private:
    SharedMemory page_;
    SharedMemory kept_;
};

/// Moves the sub-channel that a gateway serves to the device that the user gave it to.
void show_channels_under_owners(monitoring::NodeStatus& status);

/// A device must be looked at this often, to check its heartbeat.
inline constexpr Duration supervision_tick = 100ms;

/// Sets `last` to now, and returns the time that has passed for SupervisedDevice::look(). Time in which the
/// supervisor itself stood still, after Ctrl-Z or a suspend, is left out, so it counts against no device.
Duration running_time_since(Instant& last);

/// One device through a run, with the processes that do its work one after another.
class SupervisedDevice {
public:
    /// `on_message` gets the messages that concern other devices or the node. The device takes its first
    /// process from `kept`, and leaves its last one there.
    SupervisedDevice(const NodeConfig& config, DeviceIndex index, Waiter& waiter, PoisonTracker& poison,
                     KeptDevices& kept, std::function<void(const runtime::Control&)> on_message);

    /// Starts the first process. `write_marks` is the descriptor of the node's WriteMarks, and stays open.
    void start(std::uint64_t run, const std::string& dead_letter_directory, int write_marks);
    /// The same for a readout that is to read its board between runs. `config` must come from between_runs().
    void start_between_runs(int write_marks);

    /// Notes a death, kills a process whose heartbeat has stopped, and starts a successor when one is due.
    /// `passed` is how long the supervisor itself has been running since the last call.
    void look(Instant time, Duration passed);
    /// When a successor is due.
    Instant deadline() const { return restart_at_; }

    /// Sends to the present process, if any.
    void send(runtime::Control message);
    void command(std::string_view text) {
        send({.kind = runtime::Control::Kind::command, .text = std::string(text)});
    }
    /// Tells the present process to stop, once, if it is ready.
    void stop();
    /// Tells a service, in the same way, that its senders have ended.
    void end_input();
    /// Kills the present process, for `reason`. It is restarted like any other.
    void kill(std::string reason);
    /// Kills the present process if a signal has stopped it, without waiting for its heartbeat to run out.
    void kill_if_suspended();
    /// Kills it for good.
    void abort();
    /// Counts it as finished, and kills its process if it still has one.
    void finish();

    const std::string& name() const { return config_.devices[index_].name; }
    const DeviceMemory& memory() const { return memory_; }
    monitoring::DeviceState state() const { return state_; }
    bool ready() const { return state_ == monitoring::DeviceState::running; }
    bool over() const {
        return state_ == monitoring::DeviceState::finished || state_ == monitoring::DeviceState::failed;
    }
    /// Whether its receivers get nothing more, because it has ended or has said `sent_all`.
    bool has_sent_all() const { return over() || has_sent_all_; }
    /// Why it failed.
    const std::string& failure() const { return failure_; }
    /// Whether it refused its configuration.
    bool refused() const { return refused_; }

    /// The part of the device's status that is not in its memory.
    monitoring::DeviceStatus status() const;

private:
    void launch();
    void read_messages();
    void flush_unsent();
    void check_heartbeat(Duration passed);
    void bury(const Exit& exit, Instant time);
    void forget_process();
    bool blame_frames();
    void fail(std::string cause);

    const NodeConfig& config_;
    DeviceIndex index_;
    Waiter& waiter_;
    PoisonTracker& poison_;
    KeptDevice& kept_;
    std::function<void(const runtime::Control&)> on_message_;
    DeviceMemory memory_;
    int write_marks_ = -1;
    LaunchOrder order_;
    RestartBudget budget_;
    /// A readout's pools in which handles may be open, by generation.
    std::map<std::uint32_t, Fd> pools_;
    /// A readout's connection to its board. Between runs only the process holds it.
    Fd connection_;

    std::unique_ptr<DeviceProcess> child_;
    Waiter::Watch watch_;
    std::deque<runtime::Control> unsent_;

    monitoring::DeviceState state_ = monitoring::DeviceState::starting;
    bool was_ready_ = false;
    bool has_sent_all_ = false;
    /// The present process has said that it has finished with the run.
    bool said_finished_ = false;
    bool refused_ = false;
    std::string failure_;
    std::string last_death_;
    std::uint64_t channel_restarts_ = 0;
    /// Set when the supervisor itself has killed the process.
    std::string kill_reason_;
    bool hung_ = false;
    bool told_to_stop_ = false;
    bool told_input_ended_ = false;
    Instant launched_{};
    Instant restart_at_ = never;
    std::uint64_t progress_ = 0;
    std::uint64_t heartbeat_ = 0;
    Duration silence_{};
};

}  // namespace weir::node
