#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <set>

#include "core/clock.h"
#include "transport/channel/zeromq/handles.h"

namespace weir::transport::zeromq {

/// The kernel's socket under one of libzmq's connections. libzmq owns the descriptor and may close it at any
/// time, so its inode tells it from a later one of the same number.
class KernelStream {
public:
    KernelStream() = default;
    explicit KernelStream(int descriptor);

    int descriptor() const { return descriptor_; }
    bool is_open() const;
    /// The time since bytes last came, even in the middle of a message. Only TCP knows it.
    std::optional<Duration> quiet_for() const;
    /// Whether the peer's host has answered nothing for that long, though TCP has asked it again and again. A
    /// peer that merely does not read still answers.
    bool is_unanswered_for(Duration time) const;
    /// Makes libzmq close the connection and let go of its queue, for which a ROUTER has no call.
    void shut_down() const;

private:
    int descriptor_ = -1;
    ino_t inode_ = 0;
};

/// Follows the connections of one socket.
///
/// libzmq names the descriptor of a connection that opens or closes, but not of one whose handshake succeeds.
/// So of handshakes that overlap, only the number that succeeded is known, until they all have.
class ZmqMonitor {
public:
    enum class Event : std::uint8_t {
        joined,
        left,
        /// A connection closed before its handshake had succeeded.
        refused,
        /// libzmq is connecting again by itself. It does not after a peer has broken the protocol.
        retrying,
    };
    /// `address` is the one that the socket binds or connects to.
    using Listener = std::function<void(Event, std::string_view address)>;

    /// Make it before the socket binds or connects, and let it go before the socket. With `patience`, it
    /// closes each TCP connection whose peer's host has not answered for that long, as after a power cut.
    ZmqMonitor(const ZmqContext& context, ZmqHandle& socket, std::optional<Duration> patience = {});
    ZmqMonitor(const ZmqMonitor&) = delete;
    ZmqMonitor& operator=(const ZmqMonitor&) = delete;
    ~ZmqMonitor();

    void poll(const Listener& listener);
    /// Readable when poll() has work.
    int fd() const { return reader_.fd(); }
    Instant deadline() const;

    bool is_open(int descriptor) const {
        return joined_.contains(descriptor) || greeting_.contains(descriptor);
    }
    /// Forgets all connections. Call it after the socket disconnects itself, which libzmq does not report.
    void forget();

private:
    void take(int event, int descriptor, const Listener& listener);
    void settle(const Listener& listener);
    void close_unanswered();

    ZmqHandle& socket_;
    ZmqHandle reader_;
    std::string address_;
    std::set<int> joined_;
    std::set<int> greeting_;
    /// Handshakes that have succeeded, among `greeting_` and the doubtful.
    std::size_t successes_ = 0;
    /// Connections that have closed, and may or may not have been among the successes.
    std::size_t doubtful_ = 0;
    Instant doubt_ends_ = never;
    bool after_failure_ = false;
    std::optional<Duration> wait_;
    /// When to look at the connections next. It is `never` until one has used TCP.
    Instant next_look_ = never;
};

}  // namespace weir::transport::zeromq
