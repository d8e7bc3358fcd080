#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <set>
#include <unordered_map>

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
    std::optional<Duration> patience_;
    /// When to look at the connections next. It is `never` until one has used TCP.
    Instant next_look_ = never;
};

/// A number for a new publication, which no other in this process has.
std::uint64_t new_publication();

/// Tells apart the connections that frames came over.
///
/// The descriptor cannot, since a new connection may reuse it while the old one's messages still wait.
/// All frames of a connection share one record of properties, so that record's address is the key. One
/// frame of each connection is kept, so that the address is not reused.
class ZmqPublications {
public:
    std::uint64_t of(zmq::message_t& frame);
    /// Forgets the connections that were closed at the last call too. Call it when nothing waits to be
    /// received.
    void sweep(const std::function<bool(int descriptor)>& is_open);

private:
    struct Connection {
        std::uint64_t publication = new_publication();
        int descriptor = -1;
        bool closed = false;
        zmq::message_t kept;
    };

    std::unordered_map<const char*, Connection> connections_;
};

}  // namespace weir::transport::zeromq
