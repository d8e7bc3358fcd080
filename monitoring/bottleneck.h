#pragma once

#include "monitoring/status.h"

namespace weir::monitoring {

/// How many edges share this edge's sending socket, which reports only the sum of their queues.
std::uint64_t edges_of_socket(const Topology& topology, const Edge& edge);

/// For each device, whether it is where a producer's frames pile up. `before` is the status of the same run,
/// taken `passed` earlier.
std::vector<bool> find_bottlenecks(const NodeStatus& status, const NodeStatus& before, Duration passed);

}  // namespace weir::monitoring
