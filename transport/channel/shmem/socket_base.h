#pragma once

#include "transport/channel/shmem/peers.h"

namespace weir::transport::shmem {

/// The base of all shmem socket types. By itself it is a push, pull, pair or dealer: it sends to its peers in
/// turn, and receives from them in turn.
class ShmemSocket : public Socket {
public:
    ShmemSocket(const SocketContext& context, ShmemArena& arena);

    void bind() final { peers_.bind(); }
    bool connect() final { return peers_.connect(); }
    Sent try_send(const Message& message) override;
    bool try_receive(Message& message) override;
    Readiness poll() final;
    bool prepare_to_sleep(Readiness wanted) final;
    int fd() const final { return peers_.fd(); }
    Instant deadline() const final;
    bool flushed() const final;

protected:
    virtual void on_join(ShmemPeer& /*peer*/) {}
    virtual void on_leave(ShmemPeer& /*peer*/) {}
    /// Returns whether a received message goes to the application. An override may change the message.
    virtual bool admit(ShmemPeer& /*peer*/, Message& /*message*/) { return true; }
    virtual bool readable() { return look_ahead(); }
    virtual bool writable();

    /// Whether there is a message in `next_`, after trying to get one.
    bool look_ahead();
    /// Takes one peer's next message. Messages that it drops are counted, and reported as events.
    bool take(ShmemPeer& peer, Message& message);

    /// The next peer in turn that has room, or null.
    ShmemPeer* next_with_room();
    /// Returns null if the peer has left.
    ShmemPeer* find_taker(std::uint64_t publication) const;
    /// Whether `when_full` tells a socket type that normally drops to wait instead.
    bool blocks() const { return config_.when_full == WhenFull::block; }
    /// Reports a congestion event when the peer's queue has filled.
    bool has_room(ShmemPeer& peer);
    /// Sends the message even if the peer's queue is full.
    void send(ShmemPeer& peer, std::span<const Part> parts);
    /// If a peer is full, a socket that blocks sends to none. Any other skips that peer and counts a drop.
    Sent send_or_drop(std::span<ShmemPeer* const> peers, std::span<const Part> parts);
    /// Whether send_or_drop() would take a message for any peer.
    bool can_send_or_drop() const;

    const SocketConfig& config_;
    ChannelCounters& counters_;
    ShmemPeers peers_;
    /// The next message, which has no parts if none has arrived.
    Message next_;

private:
    ShmemArena& arena_;
    ShmemMessage outgoing_;
    std::size_t send_turn_ = 0;
    std::size_t receive_turn_ = 0;
    bool asleep_ = false;
};

}  // namespace weir::transport::shmem
