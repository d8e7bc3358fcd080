#pragma once

#include <sys/types.h>

#include "node/config/node_config.h"

// The key `control`. Each of these throws UsageError with the place.
namespace weir::node {

std::optional<gid_t> control_group(const NodeConfig& config);

/// `listen` and `curve`, as a socket that binds.
std::optional<transport::SocketConfig> remote_control_socket(const NodeConfig& config);

}  // namespace weir::node
