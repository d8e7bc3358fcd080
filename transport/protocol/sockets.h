#pragma once

#include "transport/channel/socket.h"
#include "transport/channel/zeromq/handles.h"

namespace weir::transport {

/// A sub-channel with `protocol: weir`, of any type.
std::unique_ptr<Socket> make_session_socket(const zeromq::ZmqContext& zmq, const SocketContext& context);

/// The same for push and pull only.
std::unique_ptr<Socket> make_reliable_socket(const zeromq::ZmqContext& zmq, const SocketContext& context);

}  // namespace weir::transport
