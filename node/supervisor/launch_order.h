#pragma once

#include "core/shared_memory.h"
#include "node/config/node_config.h"
#include "runtime/process_context.h"

namespace weir::node {

/// What the supervisor tells a device's process at the start of its work, beside the descriptors.
struct LaunchOrder {
    /// NodeConfig::document, and its folder.
    Value configuration;
    std::string folder;
    DeviceIndex device = 0;
    std::uint64_t run = 0;
    std::uint32_t generation = 0;
    std::uint64_t stream = 0;
    std::string dead_letter_directory;
    std::vector<runtime::Suspect> suspects;
    /// The generations of the pools that come with it.
    std::vector<std::uint32_t> pools;
    /// NodeConfig::instance.
    std::string instance;
    /// A descriptor of the board's follows the pools.
    bool has_board = false;
    /// The process is to wait for another run after this one.
    bool stays = false;
    /// The readout is to read its board while the node takes no run.
    bool between_runs = false;
};

/// The configuration that holds between runs. It has no links and no limits, and writes no registers.
NodeConfig between_runs(NodeConfig config);

/// What a process is tied to for life: its `cpus`, its `numa` node and the size of its `pool`.
Value placement_of(const DeviceConfig& device);

/// It goes as shared memory, since a configuration may be larger than a message.
SharedMemory write_order(const LaunchOrder& order);
LaunchOrder read_order(Fd memory);

}  // namespace weir::node
