#pragma once

#include <list>

#include "transport/channel/socket.h"
#include "transport/channel/watch_set.h"
#include "transport/channel/zeromq/addresses.h"
#include "transport/channel/zeromq/monitor.h"

namespace weir::transport::zeromq {

/// One libzmq socket of a sub-channel: for all its addresses that bind, or for one that connects.
///
/// Given several addresses, a libzmq socket queues for peers that never came. Its cure, ZMQ_IMMEDIATE,
/// discards what a peer has sent as soon as that peer leaves. With a line for each, an absent peer is just
/// passed over.
struct ZmqLine {
    /// Plain ZeroMQ has no heartbeats, so a peer is given up when its host has not answered for this long.
    static constexpr Duration host_patience = 8s;

    ZmqLine(const ZmqContext& context, int type)
        : socket(context, type), monitor(context, socket, host_patience) {}

    ZmqHandle socket;
    ZmqMonitor monitor;
    std::optional<ZmqDial> dial;
    std::size_t peers = 0;
    /// How often its last peer has left.
    std::uint64_t desertions = 0;
    /// It has lost its peer, and libzmq has not tried again.
    bool cut_off = false;
    /// When to connect afresh, since libzmq has given up.
    Instant redial_at = never;
};

/// What all types of socket share: lines, addresses, one descriptor, and the count of peers.
class LineSocket : public Socket {
public:
    ~LineSocket() override;

    void bind() override;
    bool connect() override;
    bool prepare_to_sleep(Readiness wanted) override;
    int fd() const override { return watched_.fd(); }
    Instant deadline() const override;
    bool flushed() const override { return !queued_ || *queued_ == 0; }

protected:
    /// `type` is libzmq's.
    LineSocket(const ZmqContext& zmq, const SocketContext& context, int type);

    void redial(ZmqLine& line);
    /// Carries out the keys `allow_from` and `curve`.
    void secure_lines(const ZmqContext& zmq);

    void count_join(ZmqLine& line, std::string_view peer);
    void count_leave(ZmqLine& line, std::string_view peer);
    void count_oversized(std::string_view peer);
    /// Tells of congestion when `full` turns true.
    void note_queue(bool& was_full, bool full, std::string_view peer = {}) const;

    const SocketContext context_;
    const SocketConfig& config_;
    ChannelCounters& counters_;
    /// The descriptors that make fd() readable.
    WatchSet watched_;
    /// The line that binds, if there is one, comes first.
    std::vector<std::unique_ptr<ZmqLine>> lines_;
    /// Counts the unsent messages. It is null unless the end of `linger` could lose messages owed to a peer.
    QueuedCount queued_;

private:
    ZmqLine& add_line(const ZmqContext& zmq, int type);

    std::list<ZmqBinding> bindings_;
};

/// For pub and xpub.
std::unique_ptr<Socket> make_publisher(const ZmqContext& zmq, const SocketContext& context);
/// For all other types.
std::unique_ptr<Socket> make_native_socket(const ZmqContext& zmq, const SocketContext& context);

}  // namespace weir::transport::zeromq
