#include "node/control/service_manager.h"

#include <fmt/core.h>
#include <systemd/sd-daemon.h>

namespace weir {

ServiceManager::ServiceManager() {
    if (std::uint64_t microseconds = 0; ::sd_watchdog_enabled(0, &microseconds) > 0) {
        ping_interval_ = std::chrono::microseconds(microseconds / 3);
        ping_due_ = now();
    }
}

void ServiceManager::show(NodeState state) {
    if (std::exchange(shown_, state) != state) {
        const bool ready = !stopping_ && (state == NodeState::idle || state == NodeState::running);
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

}  // namespace weir
