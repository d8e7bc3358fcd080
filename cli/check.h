#pragma once

#include "node/config/node_config.h"

namespace weir {

/// Prints what `weir check` says of a valid configuration.
void show_config(const NodeConfig& config);

}  // namespace weir
