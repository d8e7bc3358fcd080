#pragma once

#include "core/fd.h"
#include "transport/channel/socket_config.h"

// Where shmem sockets meet: a Unix socket in the abstract namespace, named from the user and the address. It
// goes with its process, and so is never stale.

namespace weir::transport::shmem {

/// Listens at the address, and writes the port that was picked into it. Throws Error with the cause.
Fd listen_at(ChannelAddress& address, const SocketConfig& config);

/// False while the address's host does not resolve. Throws Error if it is another host.
bool is_reachable(const ChannelAddress& address);

/// A connection, or none if nobody listens. It does not block.
Fd dial(const ChannelAddress& address);

/// Whether the TCP port or the ipc path itself is taken, which a shmem socket never does. It sends nothing.
bool has_foreign_listener(const ChannelAddress& address);

}  // namespace weir::transport::shmem
