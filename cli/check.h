#pragma once

#include "node/config/node_config.h"

namespace weir::cli {

/// Prints what `weir check` says of a valid configuration.
void show_config(const node::NodeConfig& config);

}  // namespace weir::cli
