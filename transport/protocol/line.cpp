#include "transport/protocol/line.h"

#include <sys/epoll.h>

#include <algorithm>
#include <array>

#include "core/error.h"

namespace weir::transport::protocol {
namespace {

/// A connection with this many wire messages waiting is dropped.
constexpr int longest_send_queue = 1 << 18;
constexpr int longest_receive_queue = 128;

/// Every option of every socket.
void set_up(zeromq::ZmqHandle& socket, const SocketConfig& config, bool binds) {
    socket.set(ZMQ_SNDHWM, longest_send_queue);
    socket.set(ZMQ_RCVHWM, longest_receive_queue);
    // Above this libzmq closes the connection. Below it, a message that is too large can be named.
    const ByteCount cap = 2 * std::clamp(config.max_message_size, 8 * gib, 1024 * gib);
    socket.set_wide(ZMQ_MAXMSGSIZE, static_cast<std::int64_t>(cap));
    // Without a domain libzmq takes any garbage for ZMTP 1.0.
    socket.set_text(ZMQ_ZAP_DOMAIN, "plain");
    if (config.snd_kernel_size != 0) {
        socket.set(ZMQ_SNDBUF, static_cast<int>(config.snd_kernel_size));
    }
    if (config.rcv_kernel_size != 0) {
        socket.set(ZMQ_RCVBUF, static_cast<int>(config.rcv_kernel_size));
    }
    if (binds) {
        socket.set(ZMQ_ROUTER_MANDATORY, 1);
        socket.set(ZMQ_BACKLOG, 1024);
    } else {
        socket.set(ZMQ_RECONNECT_IVL, 40);
        socket.set(ZMQ_RECONNECT_IVL_MAX, 250);
        // The kernel waits ever longer between its tries, and would miss the end of a partition.
        socket.set(ZMQ_CONNECT_TIMEOUT, 1000);
    }
}

}  // namespace

WatchSet::WatchSet() : epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
    if (!epoll_) {
        throw_errno("cannot make a descriptor to wait on");
    }
}

void WatchSet::add(int descriptor, std::uint64_t tag) {
    epoll_event event{.events = EPOLLIN, .data = {.u64 = tag}};
    if (::epoll_ctl(fd(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
        throw_errno("cannot wait on a ZeroMQ socket");
    }
}

void WatchSet::remove(int descriptor) {
    ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

std::span<const std::uint64_t> WatchSet::ready() {
    std::array<epoll_event, 64> events;
    const int count = ::epoll_wait(fd(), events.data(), events.size(), 0);
    ready_.clear();
    for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
        ready_.push_back(std::uint64_t{event.data.u64});
    }
    return ready_;
}

LineEnd::LineEnd(const zeromq::ZmqContext& zmq, const SocketConfig& config, bool binds, WatchSet& watched,
                 std::size_t index)
    : handle(zmq, binds ? ZMQ_ROUTER : ZMQ_DEALER), monitor(zmq, handle), watched_(watched) {
    set_up(handle, config, binds);
    watched_.add(handle.fd(), 2 * index);
    watched_.add(monitor.fd(), 2 * index + 1);
}

LineEnd::~LineEnd() {
    // libzmq closes the descriptors later, on a thread of its own.
    watched_.remove(handle.fd());
    watched_.remove(monitor.fd());
}

}  // namespace weir::transport::protocol
