#pragma once

#include "node/config/node_config.h"

namespace weir {

/// A line for each address on which the node takes data or gives it out, beyond loopback and unencrypted.
std::vector<std::string> exposure_warnings(const NodeConfig& config);

}  // namespace weir
