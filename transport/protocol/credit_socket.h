#pragma once

#include <map>

#include "core/containers.h"
#include "transport/protocol/session_endpoint.h"

namespace weir::transport::protocol {

/// The base of the socket types without acknowledgements, which are all but push and pull. It sends each peer
/// only as many messages as that peer has room for, and queues incoming messages until they are received.
class CreditSocket : public Socket {
public:
    CreditSocket(const zeromq::ZmqContext& zmq, const SocketContext& context);
    ~CreditSocket() override;

    void bind() override { endpoint_.bind(); }
    bool connect() override { return endpoint_.connect(); }
    bool try_receive(Message& message) override;
    Readiness poll() override;
    bool prepare_to_sleep(Readiness wanted) override;
    int fd() const override { return endpoint_.fd(); }
    Instant deadline() const override { return endpoint_.deadline(); }
    /// Always true, because the destructor lingers while it says goodbye.
    bool flushed() const override { return true; }

protected:
    /// The first byte of a head. A u64 follows.
    enum class Tag : char { message = 'M', credit = 'C', serial = 'N', subscription = 'S', reset = 'R' };

    struct Partner {
        const SessionEndpoint::Peer* peer = nullptr;
        /// Messages sent to the peer for which it has not yet returned credit.
        std::uint64_t open = 0;
        /// The peer's messages for which we have not returned credit, and how many of them are consumed.
        std::uint64_t held = 0;
        std::uint64_t owed = 0;
        std::uint64_t last_turn = 0;
        bool full = false;
    };

    struct Arrival {
        PeerId peer = 0;
        std::uint64_t endpoint = 0;
        std::vector<Part> parts;
        bool takes_credit = true;
    };

    virtual void joined(Partner& /*partner*/) {}
    virtual void parted(Partner& /*partner*/, DisconnectReason /*reason*/) {}
    /// Returns whether to queue a message for the application. It may modify the message.
    virtual bool admit(Partner& /*from*/, std::uint64_t /*serial*/, std::vector<Part>& /*parts*/) {
        return true;
    }
    /// Handles a head with any tag other than `message`.
    virtual void hear(Partner& /*from*/, Tag /*tag*/, std::uint64_t /*number*/, Message& /*message*/) {}
    /// Called just before the application receives the message.
    virtual void hand_over(Arrival& /*arrival*/) {}
    virtual bool writable() = 0;

    void take_event();
    /// Call it before a send looks for room. Pass the result to after_send().
    bool before_send();
    void after_send(bool due);

    bool has_room(const Partner& partner) const;
    /// Among the partners that have room and pass `fits`, picks the one with the fewest open messages. Ties
    /// go round-robin.
    Partner* pick(const std::function<bool(const Partner&)>& fits);
    Partner* find(PeerId peer);
    /// Uses one credit.
    void send(Partner& to, std::span<const Part> parts, std::uint64_t serial = 0);
    void say(const Partner& to, Tag tag, std::uint64_t number = 0, std::span<const Part> parts = {});

    void tell(SocketEvent::Kind kind, const Partner& partner, std::string text = {}, std::uint64_t count = 0);
    void count_malformed(const Partner& partner, std::string_view cause);
    /// Reports congestion when a partner becomes full.
    void note_room(Partner& partner);

    const SocketConfig& config_;
    ChannelCounters& counters_;
    const std::string send_to_;
    SessionEndpoint endpoint_;
    std::map<PeerId, Partner> partners_;
    Queue<Arrival> inbox_;

private:
    void take(Partner& from, SessionEndpoint::Event& event);
    void give_credit(Partner& partner);

    std::function<void(const SocketEvent&)> on_event_;
    SessionEndpoint::Event event_;
    FlushTimer batch_;
    std::uint64_t turns_ = 0;
};

}  // namespace weir::transport::protocol
