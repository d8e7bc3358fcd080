// pub, xpub, sub and xsub with `protocol: weir`. A publisher numbers the messages meant for each subscriber,
// even while that subscriber is full or disconnected. The subscriber can thus count the ones that it missed.

#include <algorithm>
#include <array>
#include <set>

#include "transport/channel/prefixes.h"
#include "transport/protocol/credit_socket.h"

namespace weir::transport::protocol {
namespace {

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

std::unique_ptr<Socket> make_stream_socket(const zeromq::ZmqContext& zmq, const SocketContext& context) {
    if (context.config.type == SocketType::pub || context.config.type == SocketType::xpub) {
        return std::make_unique<SessionPublisher>(zmq, context);
    }
    return std::make_unique<SessionSubscriber>(zmq, context);
}

}  // namespace weir::transport::protocol
