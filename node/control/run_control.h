#pragma once

#include "monitoring/observer.h"
#include "node/control/request.h"
#include "node/supervisor/standby.h"
#include "node/supervisor/supervisor.h"

namespace weir::node {

/// A node's runs, one after another, and what `weir ctl` may do to them. Each run has a supervisor,
/// counters, journals and links of its own, so no frame of one gets into the next. See KeptDevices for what
/// stays.
class RunControl {
public:
    struct Settings {
        /// Reads the configuration anew, for a node that holds this much memory already. Without it, the node
        /// takes one run.
        std::function<NodeConfig(ByteCount held)> reload;
        /// Called at the end of each run, before any client is told.
        std::function<void(const monitoring::NodeStatus&)> on_end;
    };

    /// Its owner waits on `waiter`, which SIGCHLD must wake.
    RunControl(NodeConfig config, Waiter& waiter, Settings settings);

    /// Throws Error if a run is under way, and as claim_run() does.
    void start(std::optional<std::uint64_t> number, const Overrides& overrides = {});
    /// Stops the run, and takes no other.
    void close();
    void close_at_once(const std::string& reason);

    /// Call it after each wait, and by deadline().
    void step();
    Instant deadline() const;

    ControlAnswer answer(const Value& request);

    monitoring::NodeState state() const;
    bool has_run() const { return started_ != ended_; }
    bool is_closing() const { return closing_; }
    bool is_at_rest() const { return !has_run() && standby_.is_at_rest(); }
    /// Whether a device of the last run refused its configuration.
    bool refused() const { return run_->refused(); }
    /// A client has been told to ask again, and may be about to.
    bool expects_client() const { return now() < client_due_; }

    /// Any thread may call it.
    monitoring::NodeStatus status() const;

private:
    struct Order {
        NodeConfig config;
        RunClaim claim;
        bool expects_senders = false;
    };

    /// Throws Error unless a run can start.
    NodeConfig config_of_run(const Overrides& overrides) const;
    void begin_run();
    void end_run();
    void adopt_reloaded();
    void look(bool force);
    void stop();
    Supervisor& running();

    Value description() const;
    /// If `dry`, it only checks.
    Value reload(bool dry);
    ControlAnswer answer_start(const Value& request);
    /// `until` is "started", "settled" or "ended", and `serial` counts this node's runs.
    ControlAnswer await(const std::string& until, std::uint64_t serial);
    std::optional<Value> outcome(const std::string& until, std::uint64_t serial) const;

    Waiter& waiter_;
    Settings settings_;
    NodeConfig config_;
    /// A reloaded configuration waits here until no board is being read.
    std::optional<NodeConfig> reloaded_;
    std::optional<Order> ordered_;
    KeptDevices kept_;
    Standby standby_;

    /// How many runs have been ordered, and have ended.
    std::uint64_t started_ = 0;
    std::uint64_t ended_ = 0;
    std::uint64_t next_number_ = 1;
    bool stop_ordered_ = false;
    bool closing_ = false;
    /// Since the node's start, each board has been opened or found to be away.
    bool awake_ = false;
    monitoring::NodeState told_ = monitoring::NodeState::starting;
    Instant look_due_{};
    Instant client_due_{};
    const WallTime node_started_ = wall_time();
    /// The counts of all runs that have ended.
    std::shared_ptr<const monitoring::CounterTotals> totals_;

    /// Guards all that follows. Only the owner's thread changes these members.
    mutable std::mutex mutex_;
    /// The present run, or the last, or one that never begins.
    std::shared_ptr<Supervisor> run_;
    /// The counts of the runs before `run_`.
    std::shared_ptr<const monitoring::CounterTotals> earlier_runs_;
    /// The state to show in place of the run's own.
    std::optional<monitoring::NodeState> shown_;
    monitoring::Observer observer_;
    std::vector<monitoring::BetweenRuns> between_runs_;
};

}  // namespace weir::node
