#pragma once

#include "monitoring/status.h"

namespace weir {

/// Looks at a node about twice a second, and keeps what one look alone cannot show: rates, the use of the
/// CPU, the bottleneck, and recent events.
class Observer {
public:
    static constexpr Duration interval = 500ms;

    /// The next look is at another run.
    void forget_run();
    void look(NodeStatus status, Instant time);
    void note(NodeEvent::Level level, std::string device, std::string text);

    /// Adds its findings to a status of the run that it last looked at.
    void complete(NodeStatus& status) const;

private:
    struct Seen {
        DeviceLoad load;
        /// Of its present process.
        Duration cpu_time{};
        bool was_suspect = false;
        /// Frames that it has told of, and when it may tell of more.
        std::uint64_t missing = 0;
        std::uint64_t dropped = 0;
        Instant quiet_until{};
    };

    void measure(const NodeStatus& status, const NodeStatus& before, Duration passed);
    void tell_changes(const NodeStatus& status, const NodeStatus& before);
    void tell_losses(const NodeStatus& status, Instant time);

    std::optional<NodeStatus> last_;
    Instant looked_{};
    std::vector<Seen> devices_;
    std::vector<Throughput> edge_rates_;
    std::vector<NodeEvent> events_;
};

/// Of all its threads; 0 if the process has gone.
Duration cpu_time_of(int pid);

/// Fills in the sizes of the recorders' disks. A disk that hangs holds the caller.
void measure_disks(NodeStatus& status);

}  // namespace weir
