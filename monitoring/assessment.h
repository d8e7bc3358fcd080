#pragma once

#include "core/losses.h"
#include "monitoring/status.h"

namespace weir {

/// The quality of the run so far, and its losses.
Assessment assess(const NodeStatus& status);

}  // namespace weir
