#pragma once

#include "monitoring/status.h"

namespace weir {

/// For each device, whether a producer's frames pile up in front of it, and not further on. `before` is the
/// same run, `passed` earlier.
std::vector<bool> find_bottlenecks(const NodeStatus& status, const NodeStatus& before, Duration passed);

}  // namespace weir
