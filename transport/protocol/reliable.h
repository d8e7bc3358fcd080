#pragma once

#include "transport/protocol/session_endpoint.h"

namespace weir::transport {

/// How much of the acknowledged data a receiver has written. It is sent only to senders that ask for it.
struct WrittenMark {
    /// The number of acknowledgements covered, counted from the start of the session.
    std::uint64_t acknowledgements = 0;
    /// Whether some newly covered messages were lost downstream of the receiver instead of written.
    bool lost = false;
};

/// The sending half of acknowledged delivery, with its own SessionEndpoint. One thread uses it.
class ReliableSender {
public:
    /// The caller's identifier for a message.
    using Token = std::uint64_t;

    /// Called inside poll(). The callbacks may send.
    class Listener {
    public:
        virtual ~Listener() = default;
        virtual void joined(const SessionEndpoint::Peer& peer) = 0;
        /// `note` is what the receiver gave to acknowledge().
        virtual void acknowledged(PeerId peer, Token token, std::string_view note) = 0;
        /// Called after the acknowledgements that `mark` covers.
        virtual void marked(PeerId /*peer*/, const WrittenMark& /*mark*/) {}
        /// `open` lists the unacknowledged messages, oldest first. They may still have arrived.
        virtual void parted(const SessionEndpoint::Peer& peer, DisconnectReason disconnect_reason,
                            std::span<const Token> open) = 0;
    };

    /// A peer's credit is the lesser of its capacity and `snd_buf_size`.
    ReliableSender(const zeromq::ZmqContext& zmq, const SocketContext& context, Listener& listener);
    ~ReliableSender();

    /// Use the endpoint to bind, connect, flush, leave and sleep.
    SessionEndpoint& endpoint() const;

    std::uint32_t credit(PeerId peer) const;
    /// The peer that has credit and the fewest open messages, or 0. Ties go round-robin. With a `group`, only
    /// its members and a peer of that name qualify.
    PeerId pick(std::string_view group = {});

    /// Up to 4096 urgent messages may exceed the credit. Does nothing if the peer's session has ended.
    void send(PeerId peer, Token token, std::span<const Part> parts);

    /// Promises that no message with a lower token will be sent again. The floor travels with later messages.
    void set_floor(Token floor);

    /// Runs the endpoint's housekeeping when due, handles its events, and returns whether there were any.
    bool poll();

private:
    class State;
    std::unique_ptr<State> state_;
};

/// The receiving half. One thread uses it.
class ReliableReceiver {
public:
    struct Delivery {
        /// Valid until the next call of receive().
        const SessionEndpoint::Peer* from = nullptr;
        std::uint64_t ticket = 0;
        /// The sender's identifier for the message. A resend has the same token.
        ReliableSender::Token token = 0;
        /// No lower token will come from this endpoint again.
        ReliableSender::Token floor = 0;
        Message message;
        /// As SessionEndpoint::Event::oversized.
        bool oversized = false;
    };

    /// Called inside receive(), in order with the deliveries.
    class Listener {
    public:
        virtual ~Listener() = default;
        virtual void joined(const SessionEndpoint::Peer& peer) = 0;
        virtual void parted(const SessionEndpoint::Peer& peer, DisconnectReason disconnect_reason) = 0;
    };

    ReliableReceiver(const zeromq::ZmqContext& zmq, const SocketContext& context, Listener& listener);
    ~ReliableReceiver();

    /// Use the endpoint to bind, connect, poll, leave and sleep.
    SessionEndpoint& endpoint();

    bool receive(Delivery& delivery);
    /// Call it once for each delivery, in any order. It does nothing if the session has ended. `note` holds
    /// at most 200 bytes.
    void acknowledge(PeerId peer, std::uint64_t ticket, std::string_view note = {});
    /// Queues `mark` after the acknowledgements so far.
    void mark(PeerId peer, const WrittenMark& mark);
    /// Sends the queued acknowledgements and WrittenMarks. Call it after each burst, and before sleeping.
    void flush();

private:
    class State;
    std::unique_ptr<State> state_;
};

}  // namespace weir::transport
