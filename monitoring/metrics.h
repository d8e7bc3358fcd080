#pragma once

#include "monitoring/status.h"

namespace weir::monitoring {

/// What `/metrics` serves, in Prometheus's text format.
std::string metrics_text(const NodeStatus& status);

}  // namespace weir::monitoring
