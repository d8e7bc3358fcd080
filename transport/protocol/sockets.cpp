#include "transport/protocol/sockets.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/options/units.h"
#include "transport/channel/subscriptions.h"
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

// req and rep with `protocol: weir`. A request's envelope is its number and an empty part, which a router
// or a dealer between them passes on as it would ZeroMQ's.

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

    void parted(Partner& partner, DisconnectReason /*reason*/) override {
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

// pub, xpub, sub and xsub with `protocol: weir`. A publisher numbers the messages meant for each subscriber,
// even while that subscriber is full or disconnected. The subscriber can thus count the ones that it missed.

constexpr std::size_t most_prefixes = 65536;
constexpr std::size_t longest_prefix = 1024;
/// How many silent peers' serial numbers are remembered in case they return.
constexpr std::size_t most_absent = 64;

/// What is known of each peer's endpoint, from one session to the next.
template <class Memory>
class Acquaintances {
public:
    std::map<std::uint64_t, Memory> all;

    Memory& meet(std::uint64_t endpoint) {
        std::erase(absent_, endpoint);
        return all[endpoint];
    }

    void part(std::uint64_t endpoint, DisconnectReason disconnect_reason) {
        if (disconnect_reason == DisconnectReason::left) {
            all.erase(endpoint);
            return;
        }
        absent_.push_back(endpoint);
        if (absent_.size() > most_absent) {
            all.erase(absent_.front());
            absent_.erase(absent_.begin());
        }
    }

private:
    std::vector<std::uint64_t> absent_;
};

class SessionPublisher final : public CreditSocket {
public:
    using CreditSocket::CreditSocket;

    ~SessionPublisher() override {
        for (auto& [id, partner] : partners_) {
            catch_up(partner);
        }
    }

    Sent try_send(const Message& message) override { return publish(message, 0); }

    Sent try_send_to_newcomer(const Message& message) override {
        return newcomer_ == 0 ? Sent::done : publish(message, newcomer_);
    }

private:
    struct Reader {
        /// Null while the subscriber is disconnected.
        Partner* partner = nullptr;
        std::set<std::string, std::less<>> prefixes;
        /// The number of messages meant for the subscriber, and how many of them it knows about.
        std::uint64_t serial = 0;
        std::uint64_t told = 0;
    };

    Sent publish(const Message& message, std::uint64_t only) {
        const bool due = before_send();
        wanting_.clear();
        for (auto& [endpoint, reader] : readers_.all) {
            if ((only == 0 || only == endpoint) && has_prefix_of(reader.prefixes, message)) {
                wanting_.push_back(&reader);
            }
        }
        const auto is_full = [this](Reader* reader) {
            if (reader->partner != nullptr) {
                note_room(*reader->partner);
            }
            return reader->partner != nullptr && reader->partner->full;
        };
        if (std::ranges::count_if(wanting_, is_full) != 0 && config_.when_full == WhenFull::block) {
            after_send(true);
            return Sent::again;
        }
        for (Reader* reader : wanting_) {
            if (is_full(reader)) {
                counters_.queue_full.add();
            } else if (reader->partner != nullptr) {
                send(*reader->partner, message.parts, reader->serial);
                reader->told = reader->serial + 1;
            }
            ++reader->serial;
        }
        after_send(due);
        return Sent::done;
    }

    Reader& reader_of(const Partner& partner) { return readers_.all[partner.peer->endpoint]; }

    /// Tells the subscriber about drops that no later message has revealed.
    void catch_up(Partner& partner) {
        Reader& reader = reader_of(partner);
        if (std::exchange(reader.told, reader.serial) != reader.serial) {
            say(partner, Tag::serial, reader.serial);
        }
    }

    void joined(Partner& partner) override {
        Reader& reader = readers_.meet(partner.peer->endpoint);
        reader.partner = &partner;
        reader.told = reader.serial;
        say(partner, Tag::serial, reader.serial);
    }

    void parted(Partner& partner, DisconnectReason disconnect_reason) override {
        Reader& reader = reader_of(partner);
        reader.partner = nullptr;
        for (const std::string& prefix : reader.prefixes) {
            show(partner, {false, prefix});
        }
        readers_.part(partner.peer->endpoint, disconnect_reason);
    }

    void hear(Partner& from, Tag tag, std::uint64_t /*number*/, Message& message) override {
        auto& prefixes = reader_of(from).prefixes;
        if (tag == Tag::credit) {
            catch_up(from);
        } else if (tag == Tag::reset) {
            prefixes.clear();
        } else if (tag == Tag::subscription && goes_by(*from.peer, send_to_)) {
            const auto change = message.parts.empty() ? std::nullopt : PrefixChange::from(message);
            if (!change || (change->starts &&
                            (change->prefix.size() > longest_prefix || prefixes.size() == most_prefixes))) {
                return count_malformed(from, "its subscription is damaged, too long or one too many");
            }
            if (change->starts) {
                prefixes.emplace(change->prefix);
            } else {
                prefixes.erase(std::string(change->prefix));
            }
            show(from, *change);
        }
    }

    void show(const Partner& from, const PrefixChange& change) {
        if (config_.type == SocketType::xpub && inbox_.size() < most_prefixes) {
            inbox_.push_back({from.peer->id, from.peer->endpoint, {change.part()}, false});
        }
    }

    bool admit(Partner& /*from*/, std::uint64_t /*serial*/, std::vector<Part>& /*parts*/) override {
        return config_.type == SocketType::xpub;
    }

    void hand_over(Arrival& arrival) override {
        if (!arrival.takes_credit && arrival.parts.front().text().starts_with('\1')) {
            newcomer_ = arrival.endpoint;
        }
    }

    bool writable() override {
        return config_.when_full != WhenFull::block ||
               std::ranges::all_of(partners_, [this](const auto& each) { return has_room(each.second); });
    }

    Acquaintances<Reader> readers_;
    std::vector<Reader*> wanting_;
    std::uint64_t newcomer_ = 0;
};

class SessionSubscriber final : public CreditSocket {
public:
    using CreditSocket::CreditSocket;

    void subscribe(std::string_view prefix) override { change({true, prefix}); }
    void unsubscribe(std::string_view prefix) override { change({false, prefix}); }

    Sent try_send(const Message& message) override {
        if (config_.type == SocketType::sub) {
            return Sent::refused;
        }
        if (const auto found = PrefixChange::from(message)) {
            change(*found);
            return Sent::done;
        }
        const bool due = before_send();
        for (auto& [id, partner] : partners_) {
            if (has_room(partner)) {
                send(partner, message.parts);
            } else {
                counters_.queue_full.add();
            }
        }
        after_send(due);
        return Sent::done;
    }

private:
    /// As in ZeroMQ, a prefix holds until it has been cancelled as often as it was asked for.
    void change(const PrefixChange& change) {
        const auto found = prefixes_.find(change.prefix);
        if (change.starts) {
            prefixes_.emplace(change.prefix);
        } else if (found != prefixes_.end()) {
            prefixes_.erase(found);
        }
        if (change.starts || !prefixes_.contains(change.prefix)) {
            for (const auto& [id, partner] : partners_) {
                say(partner, Tag::subscription, 0, std::array{change.part()});
            }
            endpoint_.flush();
        }
    }

    void joined(Partner& partner) override {
        expected_.meet(partner.peer->endpoint);
        say(partner, Tag::reset);
        for (auto each = prefixes_.begin(); each != prefixes_.end(); each = prefixes_.upper_bound(*each)) {
            say(partner, Tag::subscription, 0, std::array{PrefixChange{true, *each}.part()});
        }
    }

    void parted(Partner& partner, DisconnectReason disconnect_reason) override {
        expected_.part(partner.peer->endpoint, disconnect_reason);
    }

    /// A lower serial means that the publisher has forgotten us, so the number missed is unknown.
    std::uint64_t& reach(const Partner& from, std::uint64_t serial) {
        std::uint64_t& expected = expected_.all[from.peer->endpoint];
        if (serial != expected) {
            tell(SocketEvent::Kind::missed, from, {}, serial > expected ? serial - expected : 0);
        }
        return expected = serial;
    }

    void hear(Partner& from, Tag tag, std::uint64_t number, Message& /*message*/) override {
        if (tag == Tag::serial) {
            reach(from, number);
        }
    }

    bool admit(Partner& from, std::uint64_t serial, std::vector<Part>& /*parts*/) override {
        ++reach(from, serial);
        return true;
    }

    bool writable() override { return config_.type == SocketType::xsub; }

    std::multiset<std::string, std::less<>> prefixes_;
    Acquaintances<std::uint64_t> expected_;
};

}  // namespace

}  // namespace weir::transport::protocol

namespace weir::transport {

std::unique_ptr<Socket> make_session_socket(const zeromq::ZmqContext& zmq, const SocketContext& context) {
    using enum SocketType;
    switch (context.config.type) {
        case req:
            return std::make_unique<protocol::SessionRequester>(zmq, context);
        case rep:
            return std::make_unique<protocol::SessionReplier>(zmq, context);
        case pub:
        case xpub:
            return std::make_unique<protocol::SessionPublisher>(zmq, context);
        case sub:
        case xsub:
            return std::make_unique<protocol::SessionSubscriber>(zmq, context);
        case router:
        case mux:
            return std::make_unique<protocol::SessionRouter>(zmq, context);
        case pair:
        case dealer:
            return std::make_unique<protocol::SessionDealer>(zmq, context);
        default:
            return make_reliable_socket(zmq, context);
    }
}

}  // namespace weir::transport
