#pragma once

#include "monitoring/status.h"
#include "node/control/control_socket.h"
#include "node/control/run_control.h"
#include "node/supervisor/signals.h"

namespace weir::node {

/// Tells systemd that the node is ready, alive or stopping. Outside a service it does nothing.
class ServiceManager {
public:
    ServiceManager();

    /// Call it after each wait, and by deadline().
    void show(monitoring::NodeState state);
    void show_stopping();
    Instant deadline() const { return ping_due_; }

private:
    Duration ping_interval_{};
    Instant ping_due_ = never;
    monitoring::NodeState shown_ = monitoring::NodeState::starting;
    bool stopping_ = false;
};

/// The main loop of a node's process. It joins the runs to signals, `weir ctl`, HTTP and systemd.
class NodeService {
public:
    /// Throws Error if an address that the user named is taken.
    NodeService(const NodeConfig& config, RunControl::Settings settings);

    RunControl& runs() { return runs_; }
    /// Serves until no process is left; with `stays`, until a signal has come too. `on_tick` is called after
    /// each wait.
    void serve(bool stays, const std::function<void()>& on_tick);

private:
    void listen(const NodeConfig& config, bool must);
    void take_signals();

    Signals signals_;
    Waiter waiter_;
    Waiter::Watch signal_watch_;
    unsigned stops_ = 0;
    RunControl runs_;
    ServiceManager manager_;
    std::optional<ControlServer> local_;
    std::optional<RemoteControl> remote_;
    std::optional<monitoring::HttpServer> http_;
};

}  // namespace weir::node
