#pragma once

#include "monitoring/status.h"

namespace weir {

/// Tells systemd that the node is ready, alive or stopping. Outside a service it does nothing.
class ServiceManager {
public:
    ServiceManager();

    /// Call it after each wait, and by deadline().
    void show(NodeState state);
    void show_stopping();
    Instant deadline() const { return ping_due_; }

private:
    Duration ping_interval_{};
    Instant ping_due_ = never;
    NodeState shown_ = NodeState::starting;
    bool stopping_ = false;
};

}  // namespace weir
