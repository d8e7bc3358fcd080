#pragma once

#include "node/config/node_config.h"

namespace weir {

/// Whether one of the two connects to where the other binds, and their types may talk.
bool meet(const SocketConfig& one, const SocketConfig& other);

/// Whether each address of `socket` leads to one of `others`.
bool is_surrounded(const SocketConfig& socket, std::span<const SocketConfig* const> others);

/// Fills in each device's `peers`, from the addresses of all that carry messages.
void find_peers(NodeConfig& config);

}  // namespace weir
