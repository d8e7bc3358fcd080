#pragma once

#include "node/supervisor/supervisor.h"

namespace weir::node {

/// Reads the live boards while the node takes no run, and only counts their frames. So nothing old waits in
/// a buffer for the next run. No register is written. Each board is read in a small run of its own,
/// by the same process that reads it in the node's runs.
class IdleBoards {
public:
    IdleBoards(Waiter& waiter, KeptDevices& kept) : waiter_(waiter), kept_(kept) {}

    /// Only while it is at rest. The counts of boards that stay go on.
    void configure(const NodeConfig& config);
    /// Call it after each wait, and by deadline(). Without `wanted`, it lets go of the boards.
    void step(bool wanted);
    Instant deadline() const;

    bool is_at_rest() const;
    /// Each board is being read, or has been found away.
    bool is_settled() const;

    /// Adds what a run's readouts threw away at their start.
    void add_stale(const monitoring::NodeStatus& run);
    std::vector<monitoring::BetweenRuns> counts() const;

private:
    struct Reader {
        std::string device;
        NodeConfig config;
        std::unique_ptr<Supervisor> supervisor;
        /// Of the supervisors that have finished.
        std::uint64_t frames = 0;
        std::string failure;
        /// When to open the board next, and how long to wait after another failure.
        Instant due{};
        Duration delay{};
    };

    static void bury(Reader& reader);

    Waiter& waiter_;
    KeptDevices& kept_;
    std::vector<Reader> readers_;
};

}  // namespace weir::node
