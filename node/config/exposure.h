#pragma once

#include "node/config/node_config.h"

namespace weir {

/// Throws UsageError, with the line to add, if a socket listens beyond loopback and nothing says who may
/// connect to it.
void refuse_open_sockets(const NodeConfig& config);

}  // namespace weir
