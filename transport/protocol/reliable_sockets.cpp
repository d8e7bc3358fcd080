// push and pull with `protocol: weir`.

#include <algorithm>
#include <deque>
#include <map>

#include "core/containers.h"
#include "transport/protocol/reliable.h"
#include "transport/protocol/session_endpoint.h"
#include "transport/protocol/sockets.h"

namespace weir::transport {
namespace {

using Token = ReliableSender::Token;

constexpr Duration goodbye_patience = 500ms;

/// What push and pull share. `Half` is the sender or the receiver.
template <class Half>
class ReliableSocket : public Socket, protected Half::Listener {
public:
    ReliableSocket(const zeromq::ZmqContext& zmq, const SocketContext& context)
        : config_(context.config), counters_(context.counters), half_(zmq, context, *this) {}

    void bind() override { endpoint_.bind(); }
    bool connect() override { return endpoint_.connect(); }
    Sent try_send(const Message& /*message*/) override { return Sent::refused; }
    bool try_receive(Message& /*message*/) override { return false; }
    int fd() const override { return endpoint_.fd(); }
    Instant deadline() const override { return endpoint_.deadline(); }

protected:
    void joined(const SessionEndpoint::Peer& /*peer*/) override {}

    void say_goodbye(const std::function<void()>& take_event) {
        transport::say_goodbye(
            endpoint_, std::min(config_.linger.value_or(goodbye_patience), goodbye_patience), take_event);
    }

    const SocketConfig& config_;
    ChannelCounters& counters_;
    Half half_;
    SessionEndpoint& endpoint_ = half_.endpoint();
    FlushTimer batch_;
};

/// Keeps each message until a pull has acknowledged it.
class ReliablePush final : public ReliableSocket<ReliableSender> {
public:
    ReliablePush(const zeromq::ZmqContext& zmq, const SocketContext& context)
        : ReliableSocket(zmq, context),
          send_to_(config_.keys["send_to"].is_null() ? "" : config_.keys["send_to"].as_text()) {}

    ~ReliablePush() override {
        say_goodbye([this] { half_.poll(); });
        counters_.peer_gone.add(open_.size());
    }

    Sent try_send(const Message& message) override {
        const bool due = batch_.is_due();
        if (due || pick() == 0) {
            take_event();
        }
        const PeerId peer = pick();
        if (peer == 0) {
            endpoint_.flush();
            return Sent::again;
        }
        const std::vector<Part>& parts = keep(message);
        half_.set_floor(open_.begin()->first);
        half_.send(peer, next_token_++, parts);
        if (due) {
            endpoint_.flush();
        }
        return Sent::done;
    }

    Readiness poll() override {
        endpoint_.poll();
        take_event();
        endpoint_.flush();
        counters_.queue_depth.set(open_.size());
        return {.writable = pick() != 0};
    }

    bool prepare_to_sleep(Readiness wanted) override {
        return endpoint_.prepare_to_sleep() && !(wanted.writable && pick() != 0);
    }

    bool flushed() const override { return open_.empty(); }

private:
    using Open = std::map<Token, std::vector<Part>>;

    /// Picks a peer for a new message. There is none while resends are waiting.
    PeerId pick() { return again_.empty() ? half_.pick(send_to_) : 0; }

    const std::vector<Part>& keep(const Message& message) {
        Open::iterator kept;
        if (spare_.empty()) {
            kept = open_.try_emplace(open_.end(), next_token_);
        } else {
            spare_.back().key() = next_token_;
            kept = open_.insert(open_.end(), std::move(spare_.back()));
            spare_.pop_back();
        }
        for (const Part& part : message.parts) {
            kept->second.push_back(part.kept());
        }
        return kept->second;
    }

    void take_event() {
        half_.poll();
        for (PeerId peer = 0; !again_.empty() && (peer = half_.pick(send_to_)) != 0; again_.pop_front()) {
            half_.send(peer, again_.front(), open_.at(again_.front()));
        }
    }

    void acknowledged(PeerId /*peer*/, Token token, std::string_view /*note*/) override {
        spare_.push_back(open_.extract(token));
        spare_.back().mapped().clear();
    }

    void parted(const SessionEndpoint::Peer& /*peer*/, DisconnectReason /*reason*/,
                std::span<const Token> open) override {
        again_.insert(again_.end(), open.begin(), open.end());
        std::ranges::sort(again_);
    }

    const std::string send_to_;
    Open open_;
    /// Spare nodes of `open_`, so that a steady stream allocates none.
    std::vector<Open::node_type> spare_;
    /// Unacknowledged messages whose peer has gone, and which wait to be resent.
    std::deque<Token> again_;
    Token next_token_ = 0;
};

/// The tokens that have come from one push, and may come again.
class SeenTokens {
public:
    /// Returns whether the token is new.
    bool add(Token token, Token floor) {
        while (!tokens_.empty() && (tokens_.front() < floor || tokens_.size() > most_tokens)) {
            tokens_.pop_front();
        }
        const bool is_last = tokens_.empty() || tokens_.back() < token;
        const auto place = is_last ? tokens_.end() : std::ranges::lower_bound(tokens_, token);
        if (!is_last && *place == token) {
            return false;
        }
        tokens_.insert(place, token);
        return true;
    }

private:
    /// A limit is needed because the floor does not advance while another pull holds a message.
    static constexpr std::size_t most_tokens = 1 << 20;

    std::deque<Token> tokens_;
};

/// Acknowledges a message when the application asks for the next, or closes the socket without an error.
class ReliablePull final : public ReliableSocket<ReliableReceiver> {
public:
    using ReliableSocket::ReliableSocket;

    ~ReliablePull() override {
        if (std::uncaught_exceptions() == exceptions_) {
            finish();
        }
        half_.flush();
        say_goodbye([this] { take_event(); });
    }

    bool try_receive(Message& message) override {
        if (waiting_ == 0) {
            take_event();
        }
        finish();
        if (waiting_ == 0 || batch_.is_due()) {
            half_.flush();
        }
        if (waiting_ == 0) {
            return false;
        }
        Arrival& next = inbox_.front();
        message.parts.clear();
        message.parts.swap(next.parts);
        message.publication = next.peer;
        next.handed_over = true;
        --waiting_;
        return true;
    }

    Readiness poll() override {
        half_.flush();
        endpoint_.poll();
        take_event();
        counters_.queue_depth.set(waiting_);
        return {.readable = waiting_ != 0};
    }

    bool prepare_to_sleep(Readiness wanted) override {
        if (wanted.readable) {
            finish();
        }
        half_.flush();
        return endpoint_.prepare_to_sleep() && !(wanted.readable && waiting_ != 0);
    }

    bool flushed() const override { return true; }

private:
    struct Arrival {
        PeerId peer = 0;
        std::uint64_t ticket = 0;
        std::vector<Part> parts;
        /// A duplicate counts as handed over. It stays in the queue, so that it is not acknowledged before
        /// the original.
        bool handed_over = false;
    };

    static constexpr unsigned burst = 4096;
    static constexpr std::size_t most_absent_senders = 1024;

    void take_event() {
        for (unsigned left = burst; left != 0 && half_.receive(delivery_); --left) {
            const bool is_new = seen_[delivery_.from->endpoint].add(delivery_.token, delivery_.floor);
            std::vector<Part>& parts = delivery_.message.parts;
            if (parts.empty() && !delivery_.oversized) {
                counters_.malformed.add();
            } else if (!is_new) {
                parts.clear();
            }
            Arrival& arrival = inbox_.grow_back();
            arrival.peer = delivery_.from->id;
            arrival.ticket = delivery_.ticket;
            arrival.handed_over = parts.empty();
            arrival.parts.swap(parts);
            waiting_ += arrival.handed_over ? 0 : 1;
        }
    }

    void finish() {
        for (; !inbox_.empty() && inbox_.front().handed_over; inbox_.pop_front()) {
            half_.acknowledge(inbox_.front().peer, inbox_.front().ticket);
        }
    }

    void joined(const SessionEndpoint::Peer& peer) override { std::erase(absent_, peer.endpoint); }

    // Received messages stay in the inbox, because there is no other copy if their sender has died.
    void parted(const SessionEndpoint::Peer& peer, DisconnectReason disconnect_reason) override {
        if (disconnect_reason == DisconnectReason::left) {
            seen_.erase(peer.endpoint);
            return;
        }
        absent_.push_back(peer.endpoint);
        if (absent_.size() > most_absent_senders) {
            seen_.erase(absent_.front());
            absent_.pop_front();
        }
    }

    const int exceptions_ = std::uncaught_exceptions();
    ReliableReceiver::Delivery delivery_;
    /// All unacknowledged messages. Credit limits their number.
    Queue<Arrival> inbox_;
    /// The messages in `inbox_` that have not been handed over.
    std::size_t waiting_ = 0;
    /// By endpoint.
    std::map<std::uint64_t, SeenTokens> seen_;
    std::deque<std::uint64_t> absent_;
};

}  // namespace

std::unique_ptr<Socket> make_reliable_socket(const zeromq::ZmqContext& zmq, const SocketContext& context) {
    if (context.config.type == SocketType::push) {
        return std::make_unique<ReliablePush>(zmq, context);
    }
    return std::make_unique<ReliablePull>(zmq, context);
}

}  // namespace weir::transport
