#pragma once

#include "monitoring/status.h"

namespace weir::monitoring {

/// How many edges leave by the same socket as this one, which shows only the sum of their queues.
std::uint64_t edges_of_socket(const Topology& topology, const Edge& edge);

/// For each device, whether a producer's frames pile up in front of it, and not further on. `before` is the
/// same run, `passed` earlier.
std::vector<bool> find_bottlenecks(const NodeStatus& status, const NodeStatus& before, Duration passed);

}  // namespace weir::monitoring
