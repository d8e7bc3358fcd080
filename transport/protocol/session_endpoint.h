#pragma once

#include "transport/channel/socket.h"
#include "transport/channel/zeromq/handles.h"

namespace weir::transport {

/// Identifies one session with one peer. It is never 0, and never reused in this process.
using PeerId = std::uint64_t;

/// What an endpoint announces.
struct Presence {
    /// A name unique among the peers: `peer_name`, or one built from the host, identity and process.
    std::string name;
    /// Empty for none.
    std::string group;
    SocketType type = SocketType::push;
    /// How many unfinished messages the endpoint accepts from each peer.
    std::uint32_t capacity = 0;
    /// The application's own bytes.
    std::string advert;
};

/// Why a session ended.
enum class DisconnectReason : std::uint8_t {
    /// The peer said goodbye, and all its messages arrived first.
    left,
    /// The peer was silent for three heartbeats, or its connection closed.
    silent,
    /// Messages between the two were lost, as in a reconnect. A new session follows if the peer is alive.
    broken,
};

/// One endpoint of `protocol: weir`. It has a session with each endpoint of a matching socket type that it
/// can reach, directly or through proxies.
///
/// Within a session, messages arrive exactly once, in order and without gaps. If that cannot be guaranteed,
/// the session ends on both sides, and none of its messages arrives later. The layer above therefore resends
/// after a `parted` event and at no other time.
///
/// No call blocks, and one thread uses it at a time. Heartbeats are sent from within the calls, so an owner
/// that hangs falls silent. Time during which this end was suspended does not count as a peer's silence.
class SessionEndpoint {
public:
    struct Peer {
        PeerId id = 0;
        /// The same for all sessions with one endpoint. It changes when the endpoint restarts.
        std::uint64_t endpoint = 0;
        Presence presence;
        /// The index in SocketConfig::addresses of the address that we connected to, or SIZE_MAX.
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
        /// A short header for the layer above, and the message's parts, of which there may be none.
        std::string head;
        Message message;
        /// The message exceeded `max_message_size` and has been counted. Only its head is left.
        bool oversized = false;
        DisconnectReason disconnect_reason = DisconnectReason::left;
    };

    /// Reads `peer_name`, `group`, `advert`, `heartbeat`, `failover` and `curve` from SocketConfig::keys. The
    /// capacity is `rcv_buf_size`. The endpoint maintains the counters `peers`, `address`, `refused`,
    /// `malformed` and `oversized`. It reports joins, disconnections and errors to SocketContext::on_event.
    SessionEndpoint(const zeromq::ZmqContext& zmq, const SocketContext& context);
    /// Without leave(), its peers see it fall silent.
    ~SessionEndpoint();

    /// These behave like the Socket functions of the same names.
    void bind();
    bool connect();

    /// The sessions for which next() has returned `joined` but not `parted`. Valid until next() is called.
    std::span<const Peer* const> peers() const;
    const Peer* find(PeerId id) const;
    const Presence& self() const;
    void set_advert(std::string advert);

    /// Never waits and never drops, so the caller must limit what it has outstanding. Does nothing if the
    /// session has ended. Small messages to one peer are batched until flush(). Large parts that have an
    /// owner are sent without a copy, and are released within three heartbeats of the session's end.
    void send(PeerId to, std::string_view head, std::span<const Part> parts = {});
    /// Call it after each burst. poll() and prepare_to_sleep() do so too.
    void flush();

    /// Takes the next event, or returns false.
    bool next(Event& event);

    /// Ends one session as broken.
    void reset(PeerId peer);
    /// Says goodbye to every peer after all messages sent so far, and accepts no new peer.
    void leave();
    /// Whether every peer has confirmed the goodbye or disconnected.
    bool has_left() const;

    /// Housekeeping. Call it after each wait, and every millisecond or so while busy.
    void poll();
    /// Returns false if next() has an event. Otherwise fd() becomes readable when there may be one.
    bool prepare_to_sleep();
    int fd() const;
    Instant deadline() const;

private:
    class State;
    std::unique_ptr<State> state_;
};

/// Relays `protocol: weir` transparently between the peers of its sockets. It forwards presence and messages,
/// and does no load balancing. No call blocks.
class SessionProxy {
public:
    /// The contexts must outlive the proxy, which maintains all their counters.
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

/// Decides when to flush. Messages in quick succession are batched. Slower ones go out at once, because the
/// application's next call may be a long time away.
class FlushTimer {
public:
    bool is_due() {
        const Instant time = now();
        if (time < due_) {
            return false;
        }
        due_ = time + 100us;
        return true;
    }

private:
    Instant due_{};
};

/// Calls leave(), then `take_event` until all peers have confirmed or `patience` expires.
void say_goodbye(SessionEndpoint& endpoint, Timeout patience, const std::function<void()>& take_event);

/// Whether `name`, as given in `send_to`, matches the peer's name or group. An empty name matches any peer.
inline bool goes_by(const SessionEndpoint::Peer& peer, std::string_view name) {
    return name.empty() || peer.presence.name == name || peer.presence.group == name;
}

}  // namespace weir::transport
