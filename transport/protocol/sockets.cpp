#include "transport/protocol/sockets.h"

#include "transport/protocol/credit_socket.h"

namespace weir {

std::unique_ptr<Socket> make_mesh_socket(const zeromq::ZmqContext& zmq, const SocketContext& context) {
    using enum SocketType;
    switch (context.config.type) {
        case push:
        case pull:
            return make_reliable_socket(zmq, context);
        case req:
        case rep:
            return mesh::make_request_socket(zmq, context);
        case pub:
        case xpub:
        case sub:
        case xsub:
            return mesh::make_stream_socket(zmq, context);
        default:
            return mesh::make_routing_socket(zmq, context);
    }
}

}  // namespace weir
