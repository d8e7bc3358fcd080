#include "node/control/node_service.h"

#include <fmt/core.h>
#include <systemd/sd-daemon.h>

#include "core/error.h"
#include "core/log.h"
#include "node/config/host.h"

namespace weir::node {

ServiceManager::ServiceManager() {
    if (std::uint64_t microseconds = 0; ::sd_watchdog_enabled(0, &microseconds) > 0) {
        ping_interval_ = std::chrono::microseconds(microseconds / 3);
        ping_due_ = now();
    }
}

void ServiceManager::show(monitoring::NodeState state) {
    if (std::exchange(shown_, state) != state) {
        const bool ready =
            !stopping_ && (state == monitoring::NodeState::idle || state == monitoring::NodeState::running);
        ::sd_notify(0, fmt::format("{}STATUS={}", ready ? "READY=1\n" : "", to_text(state)).c_str());
    }
    if (now() >= ping_due_) {
        ping_due_ = now() + ping_interval_;
        ::sd_notify(0, "WATCHDOG=1");
    }
}

void ServiceManager::show_stopping() {
    stopping_ = true;
    ::sd_notify(0, "STOPPING=1");
}

NodeService::NodeService(const NodeConfig& config, RunControl::Settings settings)
    : signal_watch_(waiter_.watch(signals_.fd(), [this] { take_signals(); })),
      runs_(config, waiter_, settings) {
    listen(config, static_cast<bool>(settings.reload));
    if (config.monitoring) {
        http_.emplace(*config.monitoring, [this] {
            monitoring::NodeStatus status = runs_.status();
            monitoring::measure_disks(status);
            return status;
        });
        log_info("serving {}", http_->url());
    }
}

/// A node that waits for `weir ctl` must be reachable.
void NodeService::listen(const NodeConfig& config, bool must) {
    const ControlHandler handler = [this](const Value& request) { return runs_.answer(request); };
    if (const std::optional<transport::SocketConfig> socket = remote_control_socket(config)) {
        remote_.emplace(*socket, waiter_, handler);
        log_info("taking commands on {}", remote_->address());
    }
    const Value& path = config.document["control"]["socket"];
    try {
        local_.emplace(path.is_null() ? default_control_address(config.name) : path.as_text(),
                       control_group(config), waiter_, handler);
    } catch (const Error& error) {
        const std::string text =
            fmt::format("{}. 'weir ctl' will not reach this node: give it another 'name' or 'control.socket'",
                        error.what());
        if (must) {
            throw Error(text);
        }
        log_line(LogLevel::warning, text);
    }
}

void NodeService::take_signals() {
    for (unsigned stops = signals_.take_stops(); stops > 0; --stops) {
        if (++stops_ == 1) {
            if (runs_.has_run()) {
                log_info("stopping: draining and closing files. A second signal stops at once.");
            }
            manager_.show_stopping();
            runs_.close();
        } else if (stops_ == 2) {
            runs_.close_at_once("stopped at once by a second signal");
        }
    }
}

void NodeService::serve(bool stays, const std::function<void()>& on_tick) {
    stops_ = runs_.is_at_rest() ? 0 : stops_;
    for (;;) {
        runs_.step();
        manager_.show(runs_.state());
        on_tick();
        if (local_) {
            local_->resume();
        }
        if (remote_) {
            remote_->serve();
        }
        const bool owes_reply = runs_.expects_client() || (local_ && local_->is_sending());
        if (runs_.is_at_rest() && (!stays || stops_ != 0) && !owes_reply) {
            return;
        }
        // A readout shows in its counters that it has paused, and wakes nobody.
        const bool awaited = (local_ && local_->has_waiting()) || owes_reply;
        waiter_.wait(std::min({runs_.deadline(), manager_.deadline(), awaited ? now() + 50ms : never}));
    }
}

}  // namespace weir::node
