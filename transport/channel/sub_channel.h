#pragma once

#include <mutex>

#include "transport/channel/message_file.h"
#include "transport/channel/own_messages.h"
#include "transport/channel/rate_log.h"
#include "transport/channel/socket.h"

namespace weir::transport {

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
