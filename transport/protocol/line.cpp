#include "transport/protocol/line.h"

#include <algorithm>

namespace weir::transport::protocol {
namespace {

/// A connection with this many wire messages waiting is dropped.
constexpr int longest_send_queue = 1 << 18;
constexpr int longest_receive_queue = 128;

/// Every option of every socket.
void set_up(zeromq::ZmqHandle& socket, const SocketConfig& config, bool binds) {
    socket.set(zmq::sockopt::sndhwm, longest_send_queue);
    socket.set(zmq::sockopt::rcvhwm, longest_receive_queue);
    // Above this size libzmq closes the connection. Below it, we can report an oversized message ourselves.
    const ByteCount cap = 2 * std::clamp(config.max_message_size, 8 * gib, 1024 * gib);
    socket.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(cap));
    // Without a domain libzmq takes any garbage for ZMTP 1.0.
    socket.set(zmq::sockopt::zap_domain, "plain");
    if (config.snd_kernel_size != 0) {
        socket.set(zmq::sockopt::sndbuf, static_cast<int>(config.snd_kernel_size));
    }
    if (config.rcv_kernel_size != 0) {
        socket.set(zmq::sockopt::rcvbuf, static_cast<int>(config.rcv_kernel_size));
    }
    if (binds) {
        socket.set(zmq::sockopt::router_mandatory, 1);
        socket.set(zmq::sockopt::backlog, 1024);
    } else {
        socket.set(zmq::sockopt::reconnect_ivl, 40);
        socket.set(zmq::sockopt::reconnect_ivl_max, 250);
        // The kernel backs off between retries, and would be slow to notice that a partition has ended.
        socket.set(zmq::sockopt::connect_timeout, 1000);
    }
}

}  // namespace

LineEnd::LineEnd(const zeromq::ZmqContext& zmq, const SocketConfig& config, bool binds, WatchSet& watched,
                 WatchSet::Handler on_socket, WatchSet::Handler on_monitor)
    : handle(zmq, binds ? ZMQ_ROUTER : ZMQ_DEALER),
      monitor(zmq, handle),
      socket_watch_(watched, handle.fd(), std::move(on_socket)),
      monitor_watch_(watched, monitor.fd(), std::move(on_monitor)) {
    set_up(handle, config, binds);
}

}  // namespace weir::transport::protocol
