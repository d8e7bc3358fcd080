// req and rep with `protocol: weir`. A request's envelope is its number and an empty part, which a router
// or a dealer between them passes on as it would ZeroMQ's.

#include <algorithm>

#include "core/options/units.h"
#include "transport/protocol/credit_socket.h"

namespace weir::transport::protocol {
namespace {

constexpr std::size_t envelope_parts = 2;

class SessionRequester final : public CreditSocket {
public:
    SessionRequester(const zeromq::ZmqContext& zmq, const SocketContext& context)
        : CreditSocket(zmq, context),
          wait_(config_.keys["retry_after"].is_null() ? 10s : config_.keys["retry_after"].as_duration()) {}

    /// Abandons the previous request if it is still unanswered.
    Sent try_send(const Message& message) override {
        take_event();
        Partner* to = choose();
        if (to == nullptr) {
            return Sent::again;
        }
        for (; !inbox_.empty(); inbox_.pop_front()) {
            inbox_.front().parts.clear();
        }
        ++number_;
        request_ = {Part::copy_of(bytes_of(number_)), Part()};
        for (const Part& part : message.parts) {
            request_.push_back(part.kept());
        }
        ask(*to);
        return Sent::done;
    }

    Readiness poll() override {
        const Readiness found = CreditSocket::poll();
        if (now() >= retry_at_) {
            Partner& silent = partners_.at(asked_);
            shunned_[asked_] = now();
            retry_at_ = never;
            tell(SocketEvent::Kind::error, silent, "no reply in " + duration_text(wait_) + "; asking again");
        }
        if (Partner* to = !request_.empty() && retry_at_ == never ? choose() : nullptr) {
            ask(*to);
        }
        return found;
    }

    Instant deadline() const override { return std::min(CreditSocket::deadline(), retry_at_); }

private:
    /// A retry goes to the same peer only if there is no other.
    Partner* choose() {
        const auto fits = [this](const Partner& each) {
            const auto shunned = shunned_.find(each.peer->id);
            return goes_by(*each.peer, send_to_) &&
                   (shunned == shunned_.end() || each.peer->heard > shunned->second);
        };
        Partner* other = pick([&](const Partner& each) { return fits(each) && each.peer->id != asked_; });
        return other != nullptr ? other : pick(fits);
    }

    void ask(Partner& to) {
        asked_ = to.peer->id;
        retry_at_ = now() + wait_;
        send(to, request_);
        endpoint_.flush();
    }

    void parted(Partner& partner, DisconnectReason /*parting*/) override {
        shunned_.erase(partner.peer->id);
        retry_at_ = partner.peer->id == asked_ ? never : retry_at_;
    }

    /// The first answer counts, whoever gives it.
    bool admit(Partner& from, std::uint64_t /*serial*/, std::vector<Part>& parts) override {
        if (parts.size() <= envelope_parts || parts[1].size() != 0) {
            count_malformed(from, "a reply needs its request's envelope");
        } else if (!request_.empty() && parts[0].text() == request_[0].text()) {
            parts.erase(parts.begin(), parts.begin() + envelope_parts);
            inbox_.push_back({from.peer->id, from.peer->endpoint, std::move(parts), false});
            request_.clear();
            retry_at_ = never;
        }
        return false;
    }

    bool writable() override { return choose() != nullptr; }

    Duration wait_;
    std::uint64_t number_ = 0;
    /// With its envelope. Empty once it has been answered.
    std::vector<Part> request_;
    PeerId asked_ = 0;
    /// `never` while no peer has the request.
    Instant retry_at_ = never;
    /// When each peer last failed to reply in time.
    std::map<PeerId, Instant> shunned_;
};

/// Receiving the next request discards the current one.
class SessionReplier final : public CreditSocket {
public:
    using CreditSocket::CreditSocket;

    Sent try_send(const Message& message) override {
        if (envelope_.empty()) {
            return Sent::refused;
        }
        take_event();
        if (Partner* to = asker(); to == nullptr) {
            counters_.peer_gone.add();
        } else if (!has_room(*to) && config_.when_full == WhenFull::block) {
            return Sent::again;
        } else if (!has_room(*to)) {
            counters_.queue_full.add();
        } else {
            envelope_.insert(envelope_.end(), message.parts.begin(), message.parts.end());
            send(*to, envelope_);
            endpoint_.flush();
        }
        envelope_.clear();
        return Sent::done;
    }

private:
    static auto delimiter_of(std::vector<Part>& parts) {
        return std::find_if(parts.begin(), parts.end() - 1,
                            [](const Part& part) { return part.size() == 0; });
    }

    /// Finds the requester by endpoint, since it may have a new session by now.
    Partner* asker() {
        const auto found = std::ranges::find_if(
            partners_, [this](const auto& each) { return each.second.peer->endpoint == asker_; });
        return found == partners_.end() ? nullptr : &found->second;
    }

    bool admit(Partner& from, std::uint64_t /*serial*/, std::vector<Part>& parts) override {
        const bool has_body = delimiter_of(parts) != parts.end() - 1;
        if (!has_body) {
            count_malformed(from, "a request needs an empty part before its body");
        }
        return has_body;
    }

    void hand_over(Arrival& arrival) override {
        const auto body = delimiter_of(arrival.parts) + 1;
        envelope_.assign(arrival.parts.begin(), body);
        arrival.parts.erase(arrival.parts.begin(), body);
        asker_ = arrival.endpoint;
    }

    bool writable() override {
        const Partner* to = asker();
        return !envelope_.empty() && (to == nullptr || has_room(*to) || config_.when_full != WhenFull::block);
    }

    std::vector<Part> envelope_;
    std::uint64_t asker_ = 0;
};

}  // namespace

std::unique_ptr<Socket> make_request_socket(const zeromq::ZmqContext& zmq, const SocketContext& context) {
    if (context.config.type == SocketType::req) {
        return std::make_unique<SessionRequester>(zmq, context);
    }
    return std::make_unique<SessionReplier>(zmq, context);
}

}  // namespace weir::transport::protocol
