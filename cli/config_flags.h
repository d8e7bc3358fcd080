#pragma once

#include "cli/command.h"
#include "node/config/node_config.h"

namespace weir {

/// FILE, and the flags that change what it says.
std::vector<Parameter> config_parameters();

/// Loads FILE with those flags applied. Throws UsageError.
NodeConfig load_config(const Arguments& arguments);

}  // namespace weir
