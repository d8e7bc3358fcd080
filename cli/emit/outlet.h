#pragma once

#include <memory>

#include "core/endpoint.h"
#include "core/waiter.h"
#include "node/supervisor/signals.h"

namespace weir::cli::emit {

/// Waits, but never past a signal to stop or a time limit.
class InterruptibleWait {
public:
    InterruptibleWait()
        : watch_(waiter_.watch(signals_.fd(),
                               [this] { signalled_ = signals_.take_stops() != 0 || signalled_; })) {}

    void stop_at(Instant limit) { limit_ = limit; }
    bool stopped() const { return signalled_ || now() >= limit_; }
    Waiter& waiter() { return waiter_; }

    /// With a deadline in the past, it only looks for signals.
    void sleep_until(Instant deadline) { waiter_.wait(std::min(deadline, limit_)); }

    /// Returns when `fd` may have one of `events`; false once stopped.
    bool wait_for(int fd, short events) {
        if (!stopped()) {
            const Waiter::Watch watch = waiter_.watch(fd, {}, events);
            sleep_until(never);
        }
        return !stopped();
    }

private:
    node::Signals signals_;
    Waiter waiter_;
    Waiter::Watch watch_;
    bool signalled_ = false;
    Instant limit_ = never;
};

/// The network side of a stand-in board. Its calls block, until the InterruptibleWait ends. They throw Error.
class Outlet {
public:
    virtual ~Outlet() = default;

    /// The longest datagram, or 0 for a byte stream.
    virtual std::size_t datagram_limit() const = 0;
    /// Returns once there is somebody to send to.
    virtual void wait_for_peer() {}
    /// Sends the units that lie end to end in `data`, and end at the offsets `ends`. Returns how many went
    /// whole, which is all unless the InterruptibleWait has ended.
    virtual std::size_t send(ByteView data, std::span<const std::size_t> ends) = 0;
    /// Each later connection starts with these bytes.
    virtual void set_header(ByteView /*header*/) {}
    virtual void disconnect() {}
    virtual std::uint64_t connections() const { return 0; }
};

/// How datagrams to a multicast group leave the host.
struct MulticastRoute {
    /// An interface's name or IPv4 address. If empty, the routing table decides.
    std::string interface;
    int ttl = 1;
};

std::unique_ptr<Outlet> open_udp_outlet(const Endpoint& to, const MulticastRoute& route,
                                        InterruptibleWait& wait);

/// A server that takes one client at a time, and holds its data back while it has none.
std::unique_ptr<Outlet> open_tcp_outlet(const Endpoint& listen, InterruptibleWait& wait);

}  // namespace weir::cli::emit
