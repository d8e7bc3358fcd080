// The socket types that add to ShmemSocket. The messages of req, rep and router carry the way back.

#include <algorithm>

#include "transport/channel/shmem/socket_base.h"
#include "transport/channel/subscriptions.h"

namespace weir::transport::shmem {
namespace {

bool is_delimiter(const Part& part) {
    return part.size() == 0;
}

class ReqSocket final : public ShmemSocket {
public:
    using ShmemSocket::ShmemSocket;

    Sent try_send(const Message& message) override {
        if (asked_ != 0) {
            return Sent::refused;
        }
        // Whatever has come by now answers no request.
        look_ahead();
        ShmemPeer* const peer = next_with_room();
        if (peer == nullptr) {
            return Sent::again;
        }
        request_.emplace_back();
        request_.insert(request_.end(), message.parts.begin(), message.parts.end());
        send(*peer, request_);
        request_.clear();
        asked_ = peer->publication;
        return Sent::done;
    }

    bool try_receive(Message& message) override {
        const bool received = ShmemSocket::try_receive(message);
        asked_ = received ? 0 : asked_;
        return received;
    }

private:
    bool admit(ShmemPeer& peer, Message& message) override {
        if (peer.publication != asked_ || message.parts.size() < 2 || !is_delimiter(message.parts.front())) {
            peers_.context().count_malformed(peer.identity.text(), "it is no reply to the open request");
            return false;
        }
        message.parts.erase(message.parts.begin());
        return true;
    }

    bool writable() override { return asked_ == 0 && ShmemSocket::writable(); }

    /// The publication that owes the reply, or 0.
    std::uint64_t asked_ = 0;
    std::vector<Part> request_;
};

class RepSocket final : public ShmemSocket {
public:
    using ShmemSocket::ShmemSocket;

    bool try_receive(Message& message) override {
        if (!ShmemSocket::try_receive(message)) {
            return false;
        }
        const auto body = std::ranges::find_if(message.parts, is_delimiter) + 1;
        std::move(message.parts.begin(), body, std::back_inserter(envelope_));
        message.parts.erase(message.parts.begin(), body);
        asker_ = message.publication;
        return true;
    }

    Sent try_send(const Message& message) override {
        if (asker_ == 0) {
            return Sent::refused;
        }
        if (ShmemPeer* const peer = find_taker(asker_)) {
            const std::size_t envelope_size = envelope_.size();
            envelope_.insert(envelope_.end(), message.parts.begin(), message.parts.end());
            if (send_or_drop({&peer, 1}, envelope_) == Sent::again) {
                envelope_.resize(envelope_size);
                return Sent::again;
            }
        } else {
            counters_.peer_gone.add();
        }
        envelope_.clear();
        asker_ = 0;
        return Sent::done;
    }

private:
    bool admit(ShmemPeer& peer, Message& message) override {
        if (std::none_of(message.parts.begin(), message.parts.end() - 1, is_delimiter)) {
            peers_.context().count_malformed(peer.identity.text(),
                                             "a request needs an empty part before its body");
            return false;
        }
        return true;
    }

    bool readable() override { return look_ahead() && asker_ == 0; }
    bool writable() override {
        const ShmemPeer* const peer = find_taker(asker_);
        return asker_ != 0 && (!blocks() || peer == nullptr || peer->outlet->has_room());
    }

    /// The publication that is owed a reply, or 0.
    std::uint64_t asker_ = 0;
    std::vector<Part> envelope_;
};

class RouterSocket final : public ShmemSocket {
public:
    using ShmemSocket::ShmemSocket;

    Sent try_send(const Message& message) override {
        if (message.parts.size() < 2) {
            return Sent::refused;
        }
        const auto found = std::ranges::find(peers_.takers(), message.parts.front().text(),
                                             [](const ShmemPeer* peer) { return peer->identity.text(); });
        if (found == peers_.takers().end()) {
            counters_.peer_gone.add();
            return Sent::done;
        }
        return send_or_drop({&*found, 1}, std::span(message.parts).subspan(1));
    }

private:
    bool admit(ShmemPeer& peer, Message& message) override {
        message.parts.insert(message.parts.begin(), peer.identity);
        return true;
    }

    bool writable() override { return can_send_or_drop(); }
};

// pub, xpub, sub and xsub. A subscription is a message against the stream: the byte 1 and a prefix, or 0 to
// cancel it.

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
        message = std::exchange(inbox_.front(), {});
        inbox_.pop_front();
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
        return !inbox_.empty();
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
            if (inbox_.size() < config_.rcv_buf_size) {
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
            inbox_.push_back({std::move(parts), peer.publication});
        }
    }

    /// Each prefix, once for each peer that has it.
    std::multiset<std::string> subscribed_;
    Queue<Message> inbox_;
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

class ShmemFactory final : public SocketFactory {
public:
    explicit ShmemFactory(ByteCount pool_size) : arena_(ShmemArena::create(pool_size)) {}

    std::unique_ptr<Socket> open(const SocketContext& context) override {
        using enum SocketType;
        switch (context.config.type) {
            case pub:
            case xpub:
                return std::make_unique<PubSocket>(context, *arena_);
            case sub:
            case xsub:
                return std::make_unique<SubSocket>(context, *arena_);
            case req:
                return std::make_unique<ReqSocket>(context, *arena_);
            case rep:
                return std::make_unique<RepSocket>(context, *arena_);
            case router:
                return std::make_unique<RouterSocket>(context, *arena_);
            default:
                return std::make_unique<ShmemSocket>(context, *arena_);
        }
    }

    Part allocate(std::size_t size) override {
        std::optional<Part> part = size == 0 ? Part() : arena_->allocate(size);
        return part ? std::move(*part) : Part::on_heap(size);
    }

private:
    ShmemArena::Owner arena_;
};

}  // namespace
}  // namespace weir::transport::shmem

namespace weir::transport {

std::unique_ptr<SocketFactory> make_shmem_factory(ByteCount pool_size) {
    return std::make_unique<shmem::ShmemFactory>(pool_size);
}

}  // namespace weir::transport
