#pragma once

#include "node/config/node_config.h"

namespace weir::node {

/// Whether one of the two connects to where the other binds, and their types may talk.
bool meet(const transport::SocketConfig& one, const transport::SocketConfig& other);

/// Whether each address of `socket` leads to one of `others`.
bool is_surrounded(const transport::SocketConfig& socket,
                   std::span<const transport::SocketConfig* const> others);

/// Fills in each device's `peers`, from the addresses of all that carry messages.
void find_peers(NodeConfig& config);

}  // namespace weir::node
