#include "transport/protocol/sockets.h"

#include <algorithm>

#include "transport/protocol/credit_socket.h"

// pair, dealer, router and mux with `protocol: weir`.

namespace weir::transport::protocol {
namespace {

/// Also serves as a pair, which uses only its first peer.
class SessionDealer final : public CreditSocket {
public:
    using CreditSocket::CreditSocket;

    Sent try_send(const Message& message) override {
        const bool due = before_send();
        Partner* to = choose();
        if (to != nullptr) {
            send(*to, message.parts);
        }
        after_send(due || to == nullptr);
        return to != nullptr ? Sent::done : Sent::again;
    }

private:
    bool is_wanted(const Partner& partner) const {
        return config_.type != SocketType::pair || &partner == &partners_.begin()->second;
    }

    Partner* choose() {
        return pick([this](const Partner& each) { return is_wanted(each) && goes_by(*each.peer, send_to_); });
    }

    void joined(Partner& partner) override {
        if (!is_wanted(partner)) {
            counters_.refused.add();
            tell(SocketEvent::Kind::error, partner, "turned a peer away: this pair socket has one already");
        }
    }

    bool admit(Partner& from, std::uint64_t /*serial*/, std::vector<Part>& /*parts*/) override {
        if (!is_wanted(from)) {
            count_malformed(from, "this pair socket has another peer");
        }
        return is_wanted(from);
    }

    bool writable() override { return choose() != nullptr; }
};

/// Also serves as a mux, which refuses a message instead of dropping it or waiting.
class SessionRouter final : public CreditSocket {
public:
    using CreditSocket::CreditSocket;

    Sent try_send(const Message& message) override {
        if (message.parts.size() < 2) {
            return Sent::refused;
        }
        const bool due = before_send();
        const std::string_view name = message.parts.front().text();
        Partner* to = choose(name);
        if (to == nullptr) {
            take_event();
            to = choose(name);
        }
        awaited_.clear();
        if (to != nullptr) {
            send(*to, std::span(message.parts).subspan(1));
        }
        after_send(due || to == nullptr);
        if (to != nullptr) {
            return Sent::done;
        }
        if (config_.type == SocketType::mux) {
            return Sent::refused;
        }
        if (is_there(name) && config_.when_full == WhenFull::block) {
            awaited_ = name;
            return Sent::again;
        }
        (is_there(name) ? counters_.queue_full : counters_.peer_gone).add();
        return Sent::done;
    }

private:
    Partner* choose(std::string_view name) {
        return pick([name](const Partner& each) { return !name.empty() && goes_by(*each.peer, name); });
    }

    bool is_there(std::string_view name) const {
        return !name.empty() && std::ranges::any_of(endpoint_.peers(), [name](const auto* peer) {
            return goes_by(*peer, name);
        });
    }

    bool admit(Partner& from, std::uint64_t /*serial*/, std::vector<Part>& parts) override {
        parts.insert(parts.begin(), Part::copy_of(from.peer->presence.name));
        return true;
    }

    bool writable() override { return !is_there(awaited_) || choose(awaited_) != nullptr; }

    /// The name of the peer that was full at the last send.
    std::string awaited_;
};

}  // namespace

std::unique_ptr<Socket> make_routing_socket(const zeromq::ZmqContext& zmq, const SocketContext& context) {
    if (has_addressed_messages(context.config.type)) {
        return std::make_unique<SessionRouter>(zmq, context);
    }
    return std::make_unique<SessionDealer>(zmq, context);
}

}  // namespace weir::transport::protocol

namespace weir::transport {

std::unique_ptr<Socket> make_session_socket(const zeromq::ZmqContext& zmq, const SocketContext& context) {
    using enum SocketType;
    switch (context.config.type) {
        case push:
        case pull:
            return make_reliable_socket(zmq, context);
        case req:
        case rep:
            return protocol::make_request_socket(zmq, context);
        case pub:
        case xpub:
        case sub:
        case xsub:
            return protocol::make_stream_socket(zmq, context);
        default:
            return protocol::make_routing_socket(zmq, context);
    }
}

}  // namespace weir::transport
