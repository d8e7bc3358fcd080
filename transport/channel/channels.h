#pragma once

#include <atomic>
#include <thread>

#include "core/containers.h"
#include "core/fd.h"
#include "core/waiter.h"
#include "transport/channel/channel_config.h"
#include "transport/channel/socket.h"

namespace weir::transport {

class SubChannel;

/// The result of a send or a receive.
struct Transfer {
    enum class Status : std::uint8_t { done, timeout, interrupted, error };

    Status status = Status::done;
    /// The payload that was moved.
    ByteCount bytes = 0;
    /// For an error, the cause. It is a literal.
    std::string_view cause;

    explicit operator bool() const { return status == Status::done; }
};

/// A sub-channel's place in ChannelsConfig::sockets.
using SocketId = std::size_t;

/// A device's named channels, on any mix of transports. One thread uses it; but any thread may call
/// interrupt(), allocate(), and send() on a `concurrent` sub-channel.
class Channels {
public:
    struct Host {
        /// The owning thread waits only through this Waiter, so its other handlers keep running. The Waiter
        /// watches each socket's descriptor while the socket is open.
        Waiter& waiter;
        ChannelTable& table;
        /// Called at least every 100 ms while the owning thread is inside a call, and every millisecond or
        /// so while it makes calls that do not wait. It may call interrupt().
        std::function<void()> on_pulse;
        /// Called on the owning thread, between the sockets' own work. It may send.
        std::function<void(SocketId, const SocketEvent&)> on_event;
    };

    struct PollItem {
        SocketId socket = 0;
        Socket::Readiness wanted{.readable = true};
        Socket::Readiness found;
    };

    /// Opens and binds the sockets. Throws Error with the sub-channel and the cause.
    Channels(ChannelsConfig config, Host host);
    /// Waits for each socket's `linger` at most.
    ~Channels();

    /// Starts to connect. Returns false while a name does not resolve: call it again after deadline(). Throws
    /// Error after `init_timeout`.
    bool connect();

    const ChannelsConfig& config() const { return config_; }
    /// Throws Error that names the channel or the index, and the ones that there are.
    SocketId find(std::string_view channel, std::size_t index = 0) const;
    /// The number of sub-channels, or 0 if there is no such channel.
    std::size_t count(std::string_view channel) const;

    /// Returns memory to fill. Any sub-channel on the same transport can send it without a copy.
    Part allocate(SocketId socket, std::size_t size);

    /// Without a timeout, each waits for as long as the sub-channel's configuration says.
    Transfer send(SocketId socket, const Message& message);
    Transfer send(SocketId socket, const Message& message, Timeout timeout);
    Transfer receive(SocketId socket, Message& message);
    Transfer receive(SocketId socket, Message& message, Timeout timeout);

    /// Waits until one of the items is ready.
    Transfer::Status poll(std::span<PollItem> items, Timeout timeout);
    /// Gives the handler up to `limit` messages that are there now, taking the sockets and their publications
    /// in turn, also from one call to the next. Returns how many.
    std::size_t drain(std::span<const SocketId> sockets, std::size_t limit,
                      const std::function<void(SocketId, Message&)>& handler);

    /// For sub. A pattern that starts with `/` is a subject, which a message's first part must match: `*`
    /// stands for one level, and a last `...` for all below. Any other is a prefix.
    void subscribe(SocketId socket, std::string_view pattern);
    void unsubscribe(SocketId socket, std::string_view pattern);

    /// Makes each call that waits, or would have to, return `interrupted` until resume().
    void interrupt();
    void resume() { interrupted_.store(false); }

    // For an owner with a loop of its own, which calls with a timeout of 0 and waits on Host::waiter itself.

    /// The sockets' housekeeping, their queues and the rate log. Cheap when nothing is due.
    void service(Instant time);
    /// Returns the time to sleep until, which is in the past if one of the items is ready.
    Instant prepare_to_sleep(std::span<const PollItem> items);
    /// When service() or connect() is next due.
    Instant deadline() const;
    /// Whether closing now would lose nothing that was sent.
    bool flushed() const;
    /// Makes the destructor close the sockets without waiting for flushed().
    void give_up() { given_up_ = true; }

private:
    SubChannel& at(SocketId id) const;
    Instant arm_sockets(std::span<const PollItem> items);
    Instant service_deadline() const;
    void linger();
    void enter(ChannelState state) const;
    SocketFactory& factory(Transport transport);
    void open();
    bool connect(SubChannel& sub) const;
    void stirred(SocketId id);
    void pulse(Instant time);
    void sleep(std::span<const PollItem> items, Instant end);
    template <class Attempt>
    Transfer::Status wait(std::span<const PollItem> items, Timeout timeout, const Attempt& attempt);
    template <class Attempt>
    Transfer::Status wait_as_guest(Timeout timeout, const Attempt& attempt) const;

    ChannelsConfig config_;
    Host host_;
    Bell bell_;
    std::unique_ptr<SocketFactory> shmem_;
    std::unique_ptr<SocketFactory> zeromq_;
    std::vector<std::unique_ptr<SubChannel>> subs_;
    std::vector<Waiter::Watch> watches_;

    std::atomic<bool> interrupted_{false};
    std::atomic<std::thread::id> owner_{std::this_thread::get_id()};

    std::vector<SocketId> unresolved_;
    Instant connecting_since_ = never;
    Instant connect_due_ = never;
    bool given_up_ = false;
    Instant service_due_{};
    Instant pulse_due_{};
    Queue<std::pair<SocketId, SocketEvent>> events_;
    bool in_event_ = false;
    bool in_pulse_ = false;
    bool sleeping_ = false;
    Spinner spinner_;
    std::vector<Socket::Readiness> wanted_;

    /// For each socket, the number of its last turn in drain().
    std::vector<std::uint64_t> served_;
    std::uint64_t turns_ = 0;
    Message spare_;
};

/// One sub-channel of a device, served by another process that has a loop of its own. No call waits. Its
/// counters are the first of the table.
class GatewaySocket {
public:
    /// `device_keys` are those of channel_device_schema(), with that one sub-channel in `channels`, and with
    /// absolute paths.
    static Value describe(const std::string& device, std::size_t index, Value device_keys);
    /// Throws UsageError with the place.
    static ChannelsConfig read(const Value& description);

    /// Binds, and starts to connect. Throws Error with the cause.
    GatewaySocket(const Value& description, Waiter& waiter, ChannelTable& table);

    const SocketConfig& config() const { return channels_.config().sockets.front(); }
    ChannelCounters& counters() const { return table_.sockets.front(); }
    void show(ChannelState state) { table_.state.set(static_cast<std::uint64_t>(state)); }

    Part allocate(std::size_t size) { return channels_.allocate(0, size); }
    Transfer send(const Message& message) { return channels_.send(0, message, Duration::zero()); }
    Transfer receive(Message& message) { return channels_.receive(0, message, Duration::zero()); }
    bool flushed() const { return channels_.flushed(); }

    /// Call it in each round.
    void service(Instant time);
    /// Returns until when to sleep.
    Instant prepare_to_sleep(Socket::Readiness wanted);

private:
    ChannelTable& table_;
    Channels channels_;
    bool connected_;
};

}  // namespace weir::transport
