#include "transport/channel/sub_channel.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/checksums.h"
#include "core/containers.h"
#include "core/error.h"
#include "core/log.h"
#include "transport/channel/socket.h"

namespace weir::transport {
namespace {

constexpr std::size_t most_waiting_events = 4096;
/// The longest that a recorded message stays in the process.
constexpr Duration flush_interval = 100ms;

bool has_history(const SocketConfig& config) {
    return config.type == SocketType::pub && config.history != 0;
}

/// Whether `when_full` needs a queue above the transport.
bool needs_queue(const SocketConfig& config) {
    using enum SocketType;
    const WhenFull policy = config.when_full.value_or(WhenFull::block);
    const std::uint32_t size = can_send(config.type) ? config.snd_buf_size : config.rcv_buf_size;
    // A dropped request or reply would leave both ends waiting for ever.
    if (policy == WhenFull::block || config.type == req || config.type == rep) {
        return false;
    }
    if (policy == WhenFull::drop_newest && can_send(config.type)) {
        return config.type != pub && config.type != xpub && config.type != router;
    }
    return size != 0 || policy == WhenFull::latest;
}

SocketConfig config_for_transport(SocketConfig config) {
    if (has_history(config)) {
        config.type = SocketType::xpub;
    }
    if (!needs_queue(config)) {
        return config;
    }
    if (!can_send(config.type)) {
        // What arrives between two calls waits in the transport, which cannot drop the oldest.
        config.rcv_buf_size = std::max(config.rcv_buf_size, SocketConfig().rcv_buf_size);
    } else if (config.when_full != WhenFull::drop_newest) {
        // What the transport has taken can no longer give way to a newer message.
        config.snd_buf_size = config.when_full == WhenFull::latest ? 1 : (config.snd_buf_size + 3) / 4;
    }
    config.when_full = WhenFull::block;
    return config;
}

std::uint64_t fingerprint(const Message& message) {
    std::uint64_t sum = 0;
    for (const Part& part : message.parts) {
        sum = mix(sum, std::hash<std::string_view>()(part.text()));
    }
    return sum;
}

bool names_loopback(const std::string& host) {
    return host == "localhost" || host == "127.0.0.1" || host == "::1" || host == "lo";
}

bool is_this_host(const std::string& host) {
    std::array<char, 256> name{};
    return names_loopback(host) || (::gethostname(name.data(), name.size() - 1) == 0 && host == name.data());
}

bool reaches(const ChannelAddress& from, const ChannelAddress& to) {
    if (from.binds || !to.binds || from.scheme != to.scheme || from.port != to.port) {
        return false;
    }
    if (from.name == to.name || from.scheme != ChannelAddress::Scheme::tcp) {
        return from.name == to.name;
    }
    const bool binds_all = to.name == "*" || to.name == "0.0.0.0" || to.name == "::";
    return binds_all ? is_this_host(from.name) : names_loopback(from.name) && names_loopback(to.name);
}

/// A bounded queue in front of a socket, or behind it, which drops as `when_full` says.
class LossyQueue : public SocketLayer {
public:
    LossyQueue(std::unique_ptr<Socket> inner, const SocketContext& context, std::size_t capacity)
        : SocketLayer(std::move(inner)),
          context_(context),
          capacity_(context.config.when_full == WhenFull::latest ? 1 : capacity) {}

protected:
    bool empty() const { return queue_.empty(); }
    std::size_t capacity() const { return capacity_; }
    Message& front() { return queue_.front(); }
    ChannelCounters& counters() const { return context_.counters; }

    void push(const Message& message) {
        if (queue_.size() >= capacity_) {
            counters().queue_full.add();
            if (!std::exchange(congested_, true)) {
                context_.on_event({.kind = SocketEvent::Kind::congestion});
            }
            if (context_.config.when_full == WhenFull::drop_newest) {
                return;
            }
            discard_front();
        }
        Message& kept = queue_.grow_back();
        kept.publication = message.publication;
        for (const Part& part : message.parts) {
            kept.parts.push_back(part.kept());
        }
    }

    void pop() {
        discard_front();
        congested_ = congested_ && !empty();
    }

    /// Polls the transport, and adds this queue to the depth that it reports.
    Readiness poll_inner() {
        Counter& depth = counters().queue_depth;
        if (depth.get() == shown_depth_) {
            depth.set(inner_depth_);
        }
        const Readiness found = inner().poll();
        inner_depth_ = depth.get();
        shown_depth_ = inner_depth_ + queue_.size();
        depth.set(shown_depth_);
        return found;
    }

private:
    void discard_front() {
        queue_.front().parts.clear();
        queue_.pop_front();
    }

    SocketContext context_;
    std::size_t capacity_;
    Queue<Message> queue_;
    bool congested_ = false;
    std::uint64_t inner_depth_ = 0;
    std::uint64_t shown_depth_ = 0;
};

/// For a socket that sends. `inner` must say `again` when it is full.
class SendQueue final : public LossyQueue {
public:
    // To drop the newest, the transport's own queue is enough.
    SendQueue(std::unique_ptr<Socket> inner, const SocketContext& context)
        : LossyQueue(std::move(inner), context,
                     context.config.when_full == WhenFull::drop_newest ? 0 : context.config.snd_buf_size) {}
    ~SendQueue() override { abandon(); }

    Sent try_send(const Message& message) override {
        if (counters().peers.get() == 0) {
            // A peer may have connected since the last poll.
            poll();
        }
        const Sent sent = pass_on() ? inner().try_send(message) : Sent::again;
        if (sent != Sent::again) {
            return sent;
        }
        if (counters().peers.get() == 0) {
            counters().peer_gone.add();
        } else if (capacity() == 0) {
            counters().queue_full.add();
        } else {
            push(message);
        }
        return Sent::done;
    }

    Readiness poll() override {
        const Readiness found = poll_inner();
        if (!pass_on() && counters().peers.get() == 0) {
            abandon();
        }
        return {.readable = found.readable, .writable = true};
    }

    bool prepare_to_sleep(Readiness wanted) override {
        return !wanted.writable && inner().prepare_to_sleep({.readable = wanted.readable});
    }

    // A socket that is writable may still have no room for the peer that the first message goes to, so a
    // wake-up on that could spin.
    Instant deadline() const override { return std::min(inner().deadline(), empty() ? never : now() + 1ms); }
    bool flushed() const override { return empty() && inner().flushed(); }

private:
    /// Returns whether the queue is empty.
    bool pass_on() {
        for (; !empty(); pop()) {
            const Sent sent = inner().try_send(front());
            if (sent == Sent::again) {
                return false;
            }
            if (sent == Sent::refused) {
                counters().malformed.add();
            }
        }
        return true;
    }

    void abandon() {
        for (; !empty(); pop()) {
            counters().peer_gone.add();
        }
    }
};

/// For a socket that only receives.
class ReceiveQueue final : public LossyQueue {
public:
    ReceiveQueue(std::unique_ptr<Socket> inner, const SocketContext& context)
        : LossyQueue(std::move(inner), context, context.config.rcv_buf_size) {}

    bool try_receive(Message& message) override {
        take_in();
        if (empty()) {
            return false;
        }
        std::swap(message, front());
        pop();
        return true;
    }

    Readiness poll() override {
        if (poll_inner().readable) {
            take_in();
        }
        return {.readable = !empty()};
    }

    // The queue always wakes for input. Otherwise the sender's queue would fill instead of this one.
    bool prepare_to_sleep(Readiness wanted) override {
        return (!wanted.readable || empty()) && inner().prepare_to_sleep({.readable = true});
    }

private:
    void take_in() {
        for (std::size_t i = 0; i < burst + capacity() && inner().try_receive(arrived_); ++i) {
            push(arrived_);
        }
        arrived_.parts.clear();
    }

    Message arrived_;
};

}  // namespace

bool hears_itself(const SocketConfig& subscriber, const SocketConfig& publisher) {
    using enum SocketType;
    if ((subscriber.type != sub && subscriber.type != xsub) ||
        (publisher.type != pub && publisher.type != xpub)) {
        return false;
    }
    if (const Value& skip = subscriber.keys["skip_own"]; !skip.is_null()) {
        return skip.as_flag();
    }
    for (const ChannelAddress& one : subscriber.addresses) {
        for (const ChannelAddress& other : publisher.addresses) {
            if (reaches(one, other) || reaches(other, one)) {
                return subscriber.transport == publisher.transport;
            }
        }
    }
    return false;
}

void OwnMessages::expect(const Message& message) {
    const std::uint64_t print = fingerprint(message);
    const std::lock_guard lock(mutex_);
    if (order_.size() == remembered) {
        Copies& oldest = copies_[order_.front()];
        oldest.expected = std::min(oldest.expected, --oldest.listed);
        if (oldest.listed == 0) {
            copies_.erase(order_.front());
        }
        order_.pop_front();
    }
    order_.push_back(print);
    Copies& copies = copies_[print];
    ++copies.listed;
    ++copies.expected;
}

bool OwnMessages::take(const Message& message) {
    const std::uint64_t print = fingerprint(message);
    const std::lock_guard lock(mutex_);
    const auto found = copies_.find(print);
    if (found == copies_.end() || found->second.expected == 0) {
        return false;
    }
    --found->second.expected;
    return true;
}

SubChannel::SubChannel(const SocketConfig& config, ChannelCounters& counters, SocketFactory& factory,
                       const Bell& bell, std::shared_ptr<OwnMessages> own)
    : config_(config),
      inner_config_(config_for_transport(config)),
      counters_(counters),
      factory_(factory),
      bell_(bell),
      rate_log_(counters, config.rate_logging, now()),
      own_(std::move(own)),
      context_{inner_config_, counters, [this](const SocketEvent& event) { note(event); }} {
    // A restarted device finds its predecessor's gauges.
    counters.peers.set(0);
    counters.queue_depth.set(0);
    socket_ = factory.open(context_);
    if (has_history(config)) {
        socket_ = with_history(std::move(socket_), config.history);
    }
    if (config.type == SocketType::sub) {
        socket_ = with_subjects(std::move(socket_), config.subscribe);
    }
    if (own_) {
        socket_ =
            with_filter(std::move(socket_), [this](const Message& message) { return !is_own(message); });
    }
    const SocketContext outer{config, counters, context_.on_event};
    if (needs_queue(config) && can_send(config.type)) {
        socket_ = std::make_unique<SendQueue>(std::move(socket_), outer);
    } else if (needs_queue(config)) {
        socket_ = std::make_unique<ReceiveQueue>(std::move(socket_), outer);
    }
}

SubChannel::~SubChannel() {
    flush_file();
    socket_.reset();
    counters_.peers.set(0);
    counters_.queue_depth.set(0);
}

void SubChannel::skip_messages_of(SubChannel& publisher) {
    publisher.listeners_.push_back(own_);
}

void SubChannel::bind() {
    socket_->bind();
    if (!config_.record.empty()) {
        file_.emplace(config_.record, config_.identity);
        if (file_->path() != config_.record) {
            log_warning("{}: {} exists, so the messages go to {}", config_.name(), config_.record,
                        file_->path());
        }
    }
}

bool SubChannel::connect() {
    const auto lock = guard();
    return socket_->connect();
}

ByteCount SubChannel::payload(const Message& message) const {
    return message.bytes() - (has_addressed_messages(config_.type) ? message.parts.front().size() : 0);
}

std::string_view SubChannel::objection_to(const Message& message) const {
    if (!can_send(config_.type)) {
        return "this type of socket does not send";
    }
    if (message.parts.empty()) {
        return "a message needs at least one part";
    }
    if (has_addressed_messages(config_.type) && message.parts.size() == 1) {
        return "a message of a router or a mux needs the peer's identity and at least one more part";
    }
    return message.bytes() > config_.max_message_size ? "the message is larger than max_message_size" : "";
}

Socket::Sent SubChannel::send_and_count(const Message& message) {
    for (const auto& listener : listeners_) {
        listener->expect(message);
    }
    const Socket::Sent sent = socket_->try_send(message);
    if (sent != Socket::Sent::done) {
        for (const auto& listener : listeners_) {
            listener->take(message);
        }
        return sent;
    }
    counters_.messages_tx.add();
    counters_.bytes_tx.add(payload(message));
    if (!config_.record.empty()) {
        record(true, message);
    }
    return sent;
}

Socket::Sent SubChannel::try_send(const Message& message) {
    const auto lock = guard();
    return send_and_count(message);
}

Socket::Sent SubChannel::try_send_as_guest(const Message& message) {
    const Instant time = now();
    const auto lock = guard();
    if (time >= guest_poll_due_) {
        guest_poll_due_ = time + 1ms;
        socket_->poll();
    }
    const Socket::Sent sent = send_and_count(message);
    // Using the socket may have swallowed the wake-up that the owner had asked for.
    if (std::exchange(owner_sleeps_, false)) {
        bell_.ring();
    }
    return sent;
}

bool SubChannel::try_receive(Message& message) {
    const auto lock = guard();
    if (!socket_->try_receive(message)) {
        return false;
    }
    counters_.messages_rx.add();
    counters_.bytes_rx.add(payload(message));
    if (!config_.record.empty()) {
        record(false, message);
    }
    return true;
}

void SubChannel::add_blocked(Duration time) {
    const auto lock = guard();
    counters_.blocked.add(static_cast<std::uint64_t>(time.count()));
}

void SubChannel::subscribe(std::string_view pattern, bool wanted) {
    if (config_.type != SocketType::sub) {
        throw Error(fmt::format("{}: only a sub subscribes, and this is a {}", config_.name(),
                                to_text(config_.type)));
    }
    const auto lock = guard();
    if (wanted) {
        socket_->subscribe(pattern);
    } else {
        socket_->unsubscribe(pattern);
    }
}

Socket::Readiness SubChannel::poll() {
    const auto lock = guard();
    return socket_->poll();
}

std::vector<SocketEvent> SubChannel::service(Instant time) {
    const auto lock = guard();
    owner_sleeps_ = false;
    socket_->poll();
    if (const std::optional<std::string> line = rate_log_.line(time)) {
        log_info("{}: {}", config_.name(), *line);
    }
    if (time >= flush_due_) {
        flush_file();
    }
    return std::exchange(events_, {});
}

bool SubChannel::prepare_to_sleep(Socket::Readiness wanted) {
    const auto lock = guard();
    owner_sleeps_ = true;
    return socket_->prepare_to_sleep(wanted);
}

Instant SubChannel::deadline() const {
    const auto lock = guard();
    return events_.empty() ? std::min({socket_->deadline(), rate_log_.due(), flush_due_}) : Instant();
}

bool SubChannel::flushed() const {
    const auto lock = guard();
    return socket_->flushed();
}

bool SubChannel::is_own(const Message& message) {
    if (!own_->take(message)) {
        return false;
    }
    counters_.own.add();
    if (!std::exchange(warned_of_own_, true)) {
        log_warning("{}: skipping the messages that this device published itself", config_.name());
    }
    return true;
}

void SubChannel::note(const SocketEvent& event) {
    if (events_.size() < most_waiting_events) {
        events_.push_back(event);
    }
}

void SubChannel::record(bool sent, const Message& message) {
    if (!file_) {
        counters_.unrecorded.add();
        return;
    }
    try {
        file_->write(wall_time(), sent, message);
        flush_due_ = flush_due_ == never ? now() + flush_interval : flush_due_;
    } catch (const Error& error) {
        give_up_file(error);
    }
}

void SubChannel::flush_file() {
    flush_due_ = never;
    try {
        if (file_) {
            file_->flush();
        }
    } catch (const Error& error) {
        give_up_file(error);
    }
}

void SubChannel::give_up_file(const std::exception& error) {
    counters_.unrecorded.add(file_->unwritten());
    file_.reset();
    log_error("{}: {}; the messages go on, unrecorded", config_.name(), error.what());
    note({.kind = SocketEvent::Kind::error, .text = error.what()});
}

}  // namespace weir::transport
