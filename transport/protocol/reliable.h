#pragma once

#include "transport/protocol/session_endpoint.h"

namespace weir::transport {

/// How far a receiver has got with what it has acknowledged. It is sent only to a sender that has asked for
/// it.
struct WrittenMark {
    /// It covers the messages of this many acknowledgements, from the start of the session.
    std::uint64_t acknowledgements = 0;
    /// Some of those that it adds were not written, but lost behind the receiver.
    bool lost = false;
};

/// The sending half of acknowledged delivery, on a mesh of its own. One thread uses it.
class ReliableSender {
public:
    /// The caller's name for a message.
    using Token = std::uint64_t;

    /// Called inside poll(). It may send.
    class Listener {
    public:
        virtual ~Listener() = default;
        virtual void joined(const SessionEndpoint::Peer& peer) = 0;
        /// `note` is what the receiver gave to acknowledge().
        virtual void acknowledged(PeerId peer, Token token, std::string_view note) = 0;
        /// It comes after the acknowledgements that it covers.
        virtual void marked(PeerId /*peer*/, const WrittenMark& /*mark*/) {}
        /// `open` are the messages that it had not acknowledged, oldest first. They may have arrived.
        virtual void parted(const SessionEndpoint::Peer& peer, DisconnectReason parting,
                            std::span<const Token> open) = 0;
    };

    /// A peer's credit is the lesser of its capacity and `snd_buf_size`.
    ReliableSender(const zeromq::ZmqContext& zmq, const SocketContext& context, Listener& listener);
    ~ReliableSender();

    /// To bind, connect, flush, leave and sleep.
    SessionEndpoint& mesh() const;

    std::uint32_t credit(PeerId peer) const;
    /// The peer with credit that has the fewest messages open, in turn on a tie; or 0. With a `group`, only
    /// its members and a peer of that name count.
    PeerId pick(std::string_view group = {});

    /// It may go beyond the credit, by at most 4096 messages that cannot wait. It does nothing for a peer
    /// that has parted.
    void send(PeerId peer, Token token, std::span<const Part> parts);

    /// Promises that no message with a lower token will be sent again. It travels with later messages.
    void set_floor(Token floor);

    /// Does the mesh's housekeeping when due, takes its news, and returns whether there was any.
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
        /// The sender's name for it, which is the same when it is sent again.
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
        virtual void parted(const SessionEndpoint::Peer& peer, DisconnectReason parting) = 0;
    };

    ReliableReceiver(const zeromq::ZmqContext& zmq, const SocketContext& context, Listener& listener);
    ~ReliableReceiver();

    /// To bind, connect, poll, leave and sleep.
    SessionEndpoint& mesh();

    bool receive(Delivery& delivery);
    /// In any order, and once for each. It does nothing if the session is over. `note` has at most 200 bytes.
    void acknowledge(PeerId peer, std::uint64_t ticket, std::string_view note = {});
    /// The mark goes out behind the acknowledgements so far.
    void mark(PeerId peer, const WrittenMark& mark);
    /// Sends the acknowledgements and marks together. Call it after each burst, and before a sleep.
    void flush();

private:
    class State;
    std::unique_ptr<State> state_;
};

}  // namespace weir::transport
