#pragma once

#include <sys/types.h>

#include "node/config/node_config.h"

namespace weir::node {

/// What a host has to offer.
struct Host {
    ByteCount memory = 0;
    std::vector<unsigned> cpus;
    std::vector<unsigned> numa_nodes;

    /// Reads /proc and /sys below `root`. The memory is what is available within this process's cgroup
    /// limits.
    static Host read(const std::string& root = "");
};

/// Throws UsageError, with the place, for memory, a CPU or a NUMA node that the host lacks.
void check_host(const NodeConfig& config, const Host& host);

/// Reads numbers and ranges as Linux writes them, `0-3,8`, or a list of such. The result is sorted.
std::vector<unsigned> read_cpu_list(const Value& list);

/// The key `control.group`. This and the next throw UsageError with the place.
std::optional<gid_t> control_group(const NodeConfig& config);

/// `control.listen` and `control.curve`, as a socket that binds.
std::optional<transport::SocketConfig> remote_control_socket(const NodeConfig& config);

}  // namespace weir::node
