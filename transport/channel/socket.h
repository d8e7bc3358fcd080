#pragma once

#include <functional>
#include <memory>

#include "core/counters.h"
#include "transport/channel/message.h"
#include "transport/channel/socket_config.h"

namespace weir::transport {

/// Something that happened to a socket's peer. Events are delivered and counted apart from messages.
struct SocketEvent {
    enum class Kind : std::uint8_t {
        connect,
        disconnect,
        /// A peer was turned away, or a message of its was dropped.
        error,
        /// A queue has filled. The event repeats only after the queue has had room again.
        congestion,

        // With `protocol: weir`, where `connect` is a join and `disconnect` a clean end.

        /// The peer has crashed, or cannot be reached.
        silent,
        /// Messages of the peer's did not arrive.
        missed,
        /// The peer has changed its advert.
        advert,
    };

    Kind kind = Kind::connect;
    /// The peer's identity or address, if that is known.
    std::string peer;
    /// For an error, the cause.
    std::string text;

    // With `protocol: weir`.

    std::string group;
    std::string advert;
    std::uint32_t capacity = 0;
    /// For `missed`: how many.
    std::uint64_t count = 0;
};

/// What a socket is given. All of it outlives the socket.
struct SocketContext {
    const SocketConfig& config;
    /// A transport keeps `peers`, `queue_depth`, `address`, `refused` and the drops that it makes itself.
    /// Channels counts messages, bytes and the time blocked.
    ChannelCounters& counters;
    /// The handler must not call the socket.
    std::function<void(const SocketEvent&)> on_event;

    /// Reports an event, if there is a handler.
    void tell(SocketEvent::Kind kind, std::string_view peer, std::string_view text = {}) const {
        if (on_event) {
            on_event({kind, std::string(peer), std::string(text)});
        }
    }

    void count_refusal(std::string_view peer, std::string_view cause) const {
        counters.refused.add();
        tell(SocketEvent::Kind::error, peer, "turned a peer away: " + std::string(cause));
    }

    void count_malformed(std::string_view peer, std::string_view cause) const {
        counters.malformed.add();
        tell(SocketEvent::Kind::error, peer, "dropped a message: " + std::string(cause));
    }
};

/// One end of a channel, on one transport. No call blocks, and one thread uses it at a time.
class Socket {
public:
    enum class Sent : std::uint8_t {
        /// The socket took the message. A socket that drops also says this after a counted drop.
        done,
        /// There is no room or no peer. Messages are never queued for a peer that has not connected.
        again,
        /// The type does not allow it now, as for a second request before the reply.
        refused,
    };

    struct Readiness {
        bool readable = false;
        bool writable = false;
    };

    virtual ~Socket() = default;

    /// Binds the addresses that bind, and sets ChannelCounters::address. Throws Error with the cause.
    virtual void bind() = 0;
    /// Starts to connect the others, and goes on doing so whenever a peer is away. Returns false while a name
    /// does not resolve, and is then called again.
    virtual bool connect() = 0;

    /// The message has at least one part, and is no larger than `max_message_size`.
    virtual Sent try_send(const Message& message) = 0;
    /// Replaces `message` with the next one, taking the publications in turn.
    virtual bool try_receive(Message& message) = 0;

    /// For sub: ZeroMQ's prefix subscriptions, which are restored after a reconnect. A new socket has none.
    virtual void subscribe(std::string_view /*prefix*/) {}
    virtual void unsubscribe(std::string_view /*prefix*/) {}
    /// For xpub: sends only to the peer whose subscription try_receive() gave last. An xpub gives every
    /// subscription, repeated ones too.
    virtual Sent try_send_to_newcomer(const Message& /*message*/) { return Sent::refused; }

    /// Does the housekeeping, which may take system calls: peers that come and go, completions, events.
    /// Call it after each wait, and every millisecond or so while busy.
    virtual Readiness poll() = 0;

    /// Asks that fd() become readable when there is housekeeping, or something in `wanted` comes true.
    /// Returns false if that is so already. The next poll() ends the sleep.
    virtual bool prepare_to_sleep(Readiness wanted) = 0;
    /// The descriptor to wait on. It stays the same for the life of the socket.
    virtual int fd() const = 0;
    /// The time at which to call poll() even if fd() has not become readable.
    virtual Instant deadline() const = 0;

    /// Whether closing now would lose nothing that was sent. A transport that lingers by itself says true.
    virtual bool flushed() const = 0;
};

/// What the sockets of one device share on one transport. It outlives them.
class SocketFactory {
public:
    virtual ~SocketFactory() = default;

    virtual std::unique_ptr<Socket> open(const SocketContext& context) = 0;
    /// Memory that this transport sends without a copy. Any thread may ask. It never fails: when the
    /// transport has no room the part is on the heap.
    virtual Part allocate(std::size_t size) = 0;
};

/// `pool_size` is taken from the system as it is touched.
std::unique_ptr<SocketFactory> make_shmem_factory(ByteCount pool_size);
std::unique_ptr<SocketFactory> make_zeromq_factory();

/// A socket that passes every call to another. Features common to all transports are such layers.
class SocketLayer : public Socket {
public:
    explicit SocketLayer(std::unique_ptr<Socket> inner) : inner_(std::move(inner)) {}

    void bind() override { inner_->bind(); }
    bool connect() override { return inner_->connect(); }
    Sent try_send(const Message& message) override { return inner_->try_send(message); }
    bool try_receive(Message& message) override { return inner_->try_receive(message); }
    void subscribe(std::string_view prefix) override { inner_->subscribe(prefix); }
    void unsubscribe(std::string_view prefix) override { inner_->unsubscribe(prefix); }
    Sent try_send_to_newcomer(const Message& message) override {
        return inner_->try_send_to_newcomer(message);
    }
    Readiness poll() override { return inner_->poll(); }
    bool prepare_to_sleep(Readiness wanted) override { return inner_->prepare_to_sleep(wanted); }
    int fd() const override { return inner_->fd(); }
    Instant deadline() const override { return inner_->deadline(); }
    bool flushed() const override { return inner_->flushed(); }

protected:
    /// The most messages that a layer takes in one call, so that a flood cannot hold its caller.
    static constexpr std::size_t burst = 4096;

    Socket& inner() const { return *inner_; }

private:
    std::unique_ptr<Socket> inner_;
};

/// Makes a pub of an xpub, which gives each new subscription the last `depth` messages of its subjects.
std::unique_ptr<Socket> with_history(std::unique_ptr<Socket> inner, std::size_t depth);

/// Lets a sub's subscribe() take subjects with wildcards. It starts with `patterns`; without any it gets
/// everything until the first subscribe().
std::unique_ptr<Socket> with_subjects(std::unique_ptr<Socket> inner,
                                      const std::vector<std::string>& patterns);

/// Receives only the messages for which `keeps` returns true. `keeps` is called once for each message.
std::unique_ptr<Socket> with_filter(std::unique_ptr<Socket> inner, std::function<bool(const Message&)> keeps);

}  // namespace weir::transport
