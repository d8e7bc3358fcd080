// req, rep and router: the types whose messages carry the way back.

#include <algorithm>

#include "transport/channel/shmem/socket_base.h"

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
            drop_malformed(peer, "it is no reply to the open request");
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
            drop_malformed(peer, "a request needs an empty part before its body");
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

}  // namespace

std::unique_ptr<Socket> make_envelope_socket(const SocketContext& context, ShmemArena& arena) {
    switch (context.config.type) {
        case SocketType::req:
            return std::make_unique<ReqSocket>(context, arena);
        case SocketType::rep:
            return std::make_unique<RepSocket>(context, arena);
        default:
            return std::make_unique<RouterSocket>(context, arena);
    }
}

}  // namespace weir::transport::shmem
