// pub, xpub, sub and xsub. A subscription is a message against the stream: the byte 1 and a prefix, or 0 to
// cancel it.

#include <algorithm>

#include "transport/channel/prefixes.h"
#include "transport/channel/shmem/socket_base.h"

namespace weir::transport::shmem {
namespace {

class PubSocket final : public ShmemSocket {
public:
    using ShmemSocket::ShmemSocket;

    Sent try_send(const Message& message) override {
        chosen_.clear();
        for (ShmemPeer* peer : peers_.takers()) {
            listen_to(*peer);
            if (has_prefix_of(peer->prefixes, message)) {
                chosen_.push_back(peer);
            }
        }
        counters_.unwanted.add(chosen_.empty() ? 1 : 0);
        return send_or_drop(chosen_, message.parts);
    }

    Sent try_send_to_newcomer(const Message& message) override {
        ShmemPeer* const peer = find_taker(newcomer_);
        return peer != nullptr && has_prefix_of(peer->prefixes, message)
                   ? send_or_drop({&peer, 1}, message.parts)
                   : Sent::done;
    }

    bool try_receive(Message& message) override {
        if (!readable()) {
            return false;
        }
        message = std::exchange(event_.front(), {});
        event_.pop_front();
        if (const auto subscription = PrefixChange::from(message); subscription && subscription->starts) {
            newcomer_ = message.publication;
        }
        return true;
    }

private:
    bool readable() override {
        for (ShmemPeer* peer : peers_.givers()) {
            listen_to(*peer);
        }
        return !event_.empty();
    }

    bool writable() override { return can_send_or_drop(); }

    void listen_to(ShmemPeer& peer) {
        if (peer.inlet->has_more()) {
            take(peer, heard_);
        }
    }

    /// It deals with each message itself, so subscriptions take effect whether or not anybody receives.
    bool admit(ShmemPeer& peer, Message& message) override {
        const std::optional<PrefixChange> subscription = PrefixChange::from(message);
        if (!subscription) {
            if (event_.size() < config_.rcv_buf_size) {
                pass_on(peer, std::move(message.parts));
            } else {
                counters_.queue_full.add();
            }
        } else if (peer.stage != ShmemPeer::Stage::joined) {
            return false;
        } else if (subscription->starts) {
            if (peer.prefixes.emplace(subscription->prefix).second) {
                subscribed_.emplace(subscription->prefix);
            }
            pass_on(peer, {subscription->part()});
        } else if (const auto held = peer.prefixes.find(subscription->prefix); held != peer.prefixes.end()) {
            cancel(peer, *held);
            peer.prefixes.erase(held);
        }
        return false;
    }

    void on_leave(ShmemPeer& peer) override {
        for (const std::string& prefix : std::exchange(peer.prefixes, {})) {
            cancel(peer, prefix);
        }
    }

    void cancel(const ShmemPeer& peer, const std::string& prefix) {
        subscribed_.erase(subscribed_.find(prefix));
        if (!subscribed_.contains(prefix)) {
            pass_on(peer, {PrefixChange{false, prefix}.part()});
        }
    }

    void pass_on(const ShmemPeer& peer, std::vector<Part> parts) {
        if (config_.type == SocketType::xpub) {
            event_.push_back({std::move(parts), peer.publication});
        }
    }

    /// Each prefix, once for each peer that has it.
    std::multiset<std::string> subscribed_;
    Queue<Message> event_;
    Message heard_;
    std::uint64_t newcomer_ = 0;
    std::vector<ShmemPeer*> chosen_;
};

class SubSocket final : public ShmemSocket {
public:
    using ShmemSocket::ShmemSocket;

    void subscribe(std::string_view prefix) override {
        prefixes_.emplace(prefix);
        announce({true, prefix});
    }

    void unsubscribe(std::string_view prefix) override {
        const auto found = prefixes_.find(prefix);
        if (found == prefixes_.end()) {
            return;
        }
        prefixes_.erase(found);
        if (!prefixes_.contains(prefix)) {
            announce({false, prefix});
        }
        if (!next_.parts.empty() && !wants(next_)) {
            next_.parts.clear();
        }
    }

    Sent try_send(const Message& message) override {
        if (config_.type == SocketType::sub) {
            return Sent::refused;
        }
        const std::optional<PrefixChange> subscription = PrefixChange::from(message);
        if (!subscription) {
            return send_or_drop(peers_.takers(), message.parts);
        }
        if (subscription->starts) {
            subscribe(subscription->prefix);
        } else {
            unsubscribe(subscription->prefix);
        }
        return Sent::done;
    }

private:
    /// A publisher may have sent a message before it heard that it is no longer wanted.
    bool wants(const Message& message) const {
        return config_.type == SocketType::xsub || has_prefix_of(prefixes_, message);
    }

    bool admit(ShmemPeer& /*peer*/, Message& message) override { return wants(message); }
    bool writable() override { return config_.type == SocketType::xsub && can_send_or_drop(); }

    void on_join(ShmemPeer& peer) override {
        for (auto prefix = prefixes_.begin(); prefix != prefixes_.end();
             prefix = prefixes_.upper_bound(*prefix)) {
            send(peer, std::array{PrefixChange{true, *prefix}.part()});
        }
    }

    void announce(const PrefixChange& subscription) {
        for (ShmemPeer* peer : peers_.takers()) {
            peer->outlet->advance();
            send(*peer, std::array{subscription.part()});
        }
    }

    /// Each as often as it was subscribed to.
    std::multiset<std::string, std::less<>> prefixes_;
};

}  // namespace

std::unique_ptr<Socket> make_subscription_socket(const SocketContext& context, ShmemArena& arena) {
    const SocketType type = context.config.type;
    if (type == SocketType::pub || type == SocketType::xpub) {
        return std::make_unique<PubSocket>(context, arena);
    }
    return std::make_unique<SubSocket>(context, arena);
}

}  // namespace weir::transport::shmem
