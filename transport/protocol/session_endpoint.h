#pragma once

#include "transport/channel/socket.h"
#include "transport/channel/zeromq/handles.h"

namespace weir::transport {

/// Names one session with one peer. It is never 0, and never used again in this process.
using PeerId = std::uint64_t;

/// What an endpoint announces.
struct Presence {
    /// Unique among those that meet: the key `peer_name`, or one made of the host, the identity and the
    /// process.
    std::string name;
    /// Empty for none.
    std::string group;
    SocketType type = SocketType::push;
    /// How many messages it takes from each peer before it has finished with any.
    std::uint32_t capacity = 0;
    /// The application's own bytes.
    std::string advert;
};

/// Why a session ended.
enum class DisconnectReason : std::uint8_t {
    /// The peer said goodbye, after all that it had sent.
    left,
    /// Nothing was heard of it for three heartbeats, or its connection closed.
    silent,
    /// Messages between the two were lost, as in a reconnect. A new session follows if the peer is alive.
    broken,
};

/// One endpoint of `protocol: weir`. It has a session with each endpoint of a partner type that it can reach,
/// directly or through proxies.
///
/// Within a session, messages arrive once, in order and without a gap. Where that cannot be kept, the session
/// ends on both sides, and nothing of it arrives later. So what stands on a mesh resends after `parted` and
/// at no other time.
///
/// No call blocks, and one thread uses it at a time. Heartbeats go out from its calls, so an owner that hangs
/// falls silent. Time in which this end stood still counts against no peer.
class SessionEndpoint {
public:
    struct Peer {
        PeerId id = 0;
        /// The same for all sessions with one endpoint, and another for a restarted one.
        std::uint64_t endpoint = 0;
        Presence presence;
        /// The place in SocketConfig::addresses of the one that connects to it, or SIZE_MAX.
        std::size_t address = SIZE_MAX;
        /// When its last heartbeat came.
        Instant heard{};
    };

    /// What happened, in order: `joined` comes before a session's messages, and `parted` after them.
    struct Event {
        enum class Kind : std::uint8_t { joined, message, changed, parted };

        Kind kind = Kind::message;
        /// Valid until the next call of next().
        const Peer* peer = nullptr;
        /// A few bytes of the layer above, and the parts behind them. There may be no part.
        std::string head;
        Message message;
        /// It was above `max_message_size`, and has been counted. Only its head is left.
        bool oversized = false;
        DisconnectReason parting = DisconnectReason::left;
    };

    /// Reads `peer_name`, `group`, `advert`, `heartbeat`, `failover` and `curve` from SocketConfig::keys; the
    /// capacity is `rcv_buf_size`. It keeps the gauges `peers` and `address`, counts `refused`, `malformed`
    /// and `oversized`, and tells SocketContext::on_event of joins, partings and errors.
    SessionEndpoint(const zeromq::ZmqContext& zmq, const SocketContext& context);
    /// Without leave(), its peers see it fall silent.
    ~SessionEndpoint();

    /// As Socket's.
    void bind();
    bool connect();

    /// The sessions of which next() has told, and that it has not yet ended. Valid until the next next().
    std::span<const Peer* const> peers() const;
    const Peer* find(PeerId id) const;
    const Presence& self() const;
    void set_advert(std::string advert);

    /// Never waits and never drops, so the caller must bound what it has outstanding. It does nothing if the
    /// session is over. Small messages to one peer are batched until flush(). Large parts that have an owner
    /// are sent from their own memory, which is let go of within three heartbeats of the session's end.
    void send(PeerId to, std::string_view head, std::span<const Part> parts = {});
    /// Call it after each burst. poll() and prepare_to_sleep() do so too.
    void flush();

    /// Takes the next piece of news, or returns false.
    bool next(Event& news);

    /// Ends one session as broken.
    void reset(PeerId peer);
    /// Says goodbye to every peer, behind all that was sent, and takes no new one.
    void leave();
    /// Whether every peer has confirmed the goodbye, or has parted.
    bool has_left() const;

    /// Housekeeping. Call it after each wait, and every millisecond or so while busy.
    void poll();
    /// Returns false if next() has news. Otherwise fd() becomes readable when it may have.
    bool prepare_to_sleep();
    int fd() const;
    Instant deadline() const;

private:
    class State;
    std::unique_ptr<State> state_;
};

/// Carries `protocol: weir` between the peers of its sockets, and is invisible to them: it forwards presence
/// and messages, and balances nothing. No call blocks.
class SessionProxy {
public:
    /// The contexts outlive it. It keeps all their counters.
    SessionProxy(const zeromq::ZmqContext& zmq, std::span<const SocketContext> sockets);
    ~SessionProxy();

    void bind();
    bool connect();
    /// Forwards a bounded number of messages, and returns whether there were any.
    bool poll();
    bool prepare_to_sleep();
    int fd() const;
    Instant deadline() const;

private:
    class State;
    std::unique_ptr<State> state_;
};

}  // namespace weir::transport
