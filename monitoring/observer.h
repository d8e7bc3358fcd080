#pragma once

#include <map>
#include <tuple>

#include "core/losses.h"
#include "monitoring/status.h"

namespace weir::monitoring {

/// Samples a node about twice a second, and derives what one sample cannot show: rates, CPU use, the
/// bottleneck, silent boards and recent events. It also logs losses and silence.
class Observer {
public:
    static constexpr Duration interval = 500ms;

    /// Call it before the first look() at a new run.
    void forget_run();
    void look(NodeStatus status, Instant time);
    void note(NodeEvent::Level level, std::string device, std::string text);

    /// Adds its findings to a status of the run that it last looked at.
    void complete(NodeStatus& status) const;

private:
    struct Seen {
        DeviceLoad load;
        /// The CPU time of the device's current process.
        Duration cpu_time{};
        bool was_suspect = false;
        Duration silent_for{};
        bool silence_told = false;
        Instant next_silence_warning{};
        /// How many of its notices have become events.
        std::uint64_t notices = 0;
    };

    struct ToldLoss {
        /// What the log last said, and when.
        std::uint64_t count = 0;
        std::string text;
        Instant time{};
        /// The highest count so far, and whether the last look raised it.
        std::uint64_t peak = 0;
        bool rose = false;
    };

    void measure(const NodeStatus& status, const NodeStatus& before, Duration passed);
    void tell_changes(const NodeStatus& status, const NodeStatus& before);
    void follow_missing(const NodeStatus& status, const NodeStatus& before);
    void follow_silence(const NodeStatus& status, const NodeStatus& before, Instant time);
    void take_notices(const NodeStatus& status);
    void tell_losses(const NodeStatus& status, Instant time);
    /// Writes a log line and notes the event.
    void announce(NodeEvent::Level level, const std::string& device, const std::string& text);

    std::optional<NodeStatus> last_;
    Instant looked_{};
    std::vector<Seen> devices_;
    std::vector<Throughput> edge_rates_;
    std::vector<NodeEvent> events_;
    /// By device, kind and effect.
    std::map<std::tuple<std::string, std::string, LossEffect>, ToldLoss> losses_;
};

/// The CPU time of all the process's threads, or 0 if it has gone.
Duration cpu_time_of(int pid);

/// Fills in the sizes of the recorders' disks. It blocks if a disk hangs.
void measure_disks(NodeStatus& status);

}  // namespace weir::monitoring
