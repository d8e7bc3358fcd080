#pragma once

#include <mutex>
#include <unordered_map>

#include "core/containers.h"
#include "transport/channel/message.h"
#include "transport/channel/message_file.h"
#include "transport/channel/rate_log.h"
#include "transport/channel/socket.h"
#include "transport/channel/socket_config.h"

namespace weir::transport {

/// Whether `subscriber` is to skip what `publisher`, of the same device, sends: because their addresses join
/// them, or because its key `skip_own` says that a proxy does.
bool hears_itself(const SocketConfig& subscriber, const SocketConfig& publisher);

/// Recognises a device's own messages when they come back to one of its subscribers. The wire does not name
/// the sender, so each published message cancels one received message with the same content. Use it only
/// where the messages do come back, or it drops another device's. Any thread may call it.
class OwnMessages {
public:
    /// Call it before the message can arrive.
    void expect(const Message& message);
    /// Returns whether the message was expected, and if so uses up that expectation.
    bool take(const Message& message);

private:
    struct Copies {
        /// How often the fingerprint is in `order_`.
        std::uint32_t listed = 0;
        std::uint32_t expected = 0;
    };

    static constexpr std::size_t remembered = 65536;

    std::mutex mutex_;
    Queue<std::uint64_t> order_;
    std::unordered_map<std::uint64_t, Copies> copies_;
};

/// One socket with the layers that its configuration asks for, its counters, its rate log and its message
/// file. No call waits. On a `concurrent` one each call takes a lock; any other has none.
class SubChannel {
public:
    /// The references must outlive it. `bell` wakes the owning thread. It skips messages that `own` expects.
    SubChannel(const SocketConfig& config, ChannelCounters& counters, SocketFactory& factory,
               const Bell& bell, std::shared_ptr<OwnMessages> own);
    ~SubChannel();

    const SocketConfig& config() const { return config_; }
    SocketFactory& factory() const { return factory_; }
    int fd() const { return socket_->fd(); }

    /// The constructor must have been given `own`.
    void skip_messages_of(SubChannel& publisher);
    /// Also starts the message file, so that a failure to bind leaves none behind.
    void bind();
    bool connect();

    /// What the counters count: all parts but a router's first, which names the peer.
    ByteCount payload(const Message& message) const;
    /// The reason why this socket can never send the message, or empty if it can.
    std::string_view objection_to(const Message& message) const;

    Socket::Sent try_send(const Message& message);
    /// For a thread other than the owner. It does the housekeeping too, as the owner may be busy elsewhere.
    Socket::Sent try_send_as_guest(const Message& message);
    bool try_receive(Message& message);
    void add_blocked(Duration time);
    void subscribe(std::string_view pattern, bool wanted);

    Socket::Readiness poll();
    /// Polls, writes the rate log and the message file, and returns the events since the last call.
    std::vector<SocketEvent> service(Instant time);
    bool prepare_to_sleep(Socket::Readiness wanted);
    Instant deadline() const;
    bool flushed() const;

private:
    std::unique_lock<std::mutex> guard() const {
        return config_.concurrent ? std::unique_lock(mutex_) : std::unique_lock<std::mutex>();
    }

    Socket::Sent send_and_count(const Message& message);
    bool is_own(const Message& message);
    void note(const SocketEvent& event);
    void record(bool sent, const Message& message);
    void flush_file();
    void give_up_file(const std::exception& error);

    const SocketConfig& config_;
    /// The configuration of the transport's own socket, without what the layers above it implement.
    SocketConfig inner_config_;
    ChannelCounters& counters_;
    SocketFactory& factory_;
    const Bell& bell_;
    mutable std::mutex mutex_;
    std::vector<SocketEvent> events_;
    RateLog rate_log_;
    std::optional<MessageFileWriter> file_;
    Instant flush_due_ = never;
    Instant guest_poll_due_{};
    bool owner_sleeps_ = false;

    std::shared_ptr<OwnMessages> own_;
    bool warned_of_own_ = false;
    /// One entry for each of the device's own subscribers that receives from this socket.
    std::vector<std::shared_ptr<OwnMessages>> listeners_;

    SocketContext context_;
    std::unique_ptr<Socket> socket_;
};

}  // namespace weir::transport
