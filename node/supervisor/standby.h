#pragma once

#include "node/supervisor/supervised_device.h"

namespace weir::node {

/// Keeps a process of each device ready while the node takes no run, and replaces one that dies or is
/// stopped.
///
/// The process of a live board's readout reads that board meanwhile, so that nothing old waits in a buffer
/// for the next run. It runs the same loop as in a run, but has no links, so its frames are only counted.
class Standby {
public:
    Standby(Waiter& waiter, KeptDevices& kept) : waiter_(waiter), kept_(kept) {}

    /// Call it only while is_at_rest(). The counts of the boards that stay go on.
    void configure(const NodeConfig& config);
    /// Call it after each wait, and by deadline(). Without `wanted`, the readouts stop reading.
    void step(bool wanted);
    Instant deadline() const;

    /// Whether no board is being read, so that a run may take the processes.
    bool is_at_rest() const;
    /// Whether each board is being read, or has been found to be away.
    bool is_settled() const;

    /// Adds the frames that a run's readouts threw away at their start.
    void add_stale(const monitoring::NodeStatus& run);
    std::vector<monitoring::BetweenRuns> counts() const;

private:
    struct Device {
        DeviceIndex index = 0;
        std::string name;
        bool reads_board = false;
        /// When a process may next be started, and how long to wait after that one.
        Instant due{};
        Duration delay{};

        std::unique_ptr<SupervisedDevice> reader;
        bool has_started = false;
        /// How long `reader` has been told to stop.
        Duration stopping{};
        /// The frames and the last failure of the readers that have ended.
        std::uint64_t frames = 0;
        std::string failure;
    };

    void keep_process(Device& device);
    void start_reader(Device& device);
    void look_at_reader(Device& device, bool wanted, Duration passed);
    monitoring::DeviceStatus reader_status(const Device& device) const;

    Waiter& waiter_;
    KeptDevices& kept_;
    NodeConfig config_;
    PoisonTracker poison_;
    SharedMemory write_marks_;
    std::vector<Device> devices_;
    Instant stepped_{};
};

}  // namespace weir::node
