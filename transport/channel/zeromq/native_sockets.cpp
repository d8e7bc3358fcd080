// The types whose protocol libzmq speaks: all but pub and xpub.

#include <fmt/core.h>

#include <algorithm>

#include "transport/channel/subscriptions.h"
#include "transport/channel/zeromq/line_socket.h"
#include "transport/channel/zeromq/monitor.h"

namespace weir::transport::zeromq {
namespace {

using Event = ZmqMonitor::Event;

/// libzmq takes a part into memory whole. One above the cap, this or twice `max_message_size`, ends the
/// connection instead, of which a socket that binds hears no cause. So the cap lies above any real message.
constexpr ByteCount least_hard_cap = 16 * gib;
constexpr ByteCount longest_command = 64 * kib;
constexpr Duration redial_delay = 1s;
constexpr Duration sweep_interval = 1s;
/// The most messages that one call drops, so that a flood cannot hold its caller.
constexpr int most_drops = 64;

/// Serves as push, pull, pair and dealer, and as the base class of the other types.
class NativeSocket : public LineSocket {
public:
    NativeSocket(const ZmqContext& zmq, const SocketContext& context, int type)
        : LineSocket(zmq, context, type) {
        const ByteCount cap = std::max(least_hard_cap, 2 * config_.max_message_size);
        for (const auto& line : lines_) {
            line->socket.set(zmq::sockopt::routing_id, config_.identity);
            line->socket.set(zmq::sockopt::sndhwm, static_cast<int>(config_.snd_buf_size));
            line->socket.set(zmq::sockopt::rcvhwm, static_cast<int>(config_.rcv_buf_size));
            line->socket.set(zmq::sockopt::maxmsgsize,
                             static_cast<std::int64_t>(can_receive(config_.type) ? cap : longest_command));
            // Without a domain libzmq takes any garbage for ZMTP 1.0, which has no greeting, and delivers it.
            line->socket.set(zmq::sockopt::zap_domain, "plain");
        }
        secure_lines(zmq);
    }

    Sent try_send(const Message& message) override {
        if (!can_send(config_.type)) {
            return Sent::refused;
        }
        return send_in_turn(message) != nullptr ? Sent::done : Sent::again;
    }

    bool try_receive(Message& message) override {
        for (int drops = 0; drops < most_drops && can_receive(config_.type); ++drops) {
            ZmqLine* const line = take_turn(receiving_, [this](ZmqLine& each) { return read(each); });
            if (line == nullptr) {
                return false;
            }
            const bool admitted = admit(*line, incoming_);
            if (admitted) {
                std::swap(message, incoming_);
            }
            incoming_.parts.clear();
            if (admitted) {
                return true;
            }
        }
        return false;
    }

    Readiness poll() override {
        const Instant time = now();
        Readiness found;
        for (const auto& line : lines_) {
            follow_peers(*line);
            int events = line->socket.events();
            if (time >= line->redial_at && (events & ZMQ_POLLIN) != 0) {
                line->redial_at = time + redial_delay;
            } else if (time >= line->redial_at) {
                give_up_connection(*line);
                events = line->socket.events();
            }
            found.readable = found.readable || (events & ZMQ_POLLIN) != 0;
            found.writable = found.writable || ((events & ZMQ_POLLOUT) != 0 && may_have_peer(*line));
        }
        if (!found.readable && time >= sweep_at_) {
            sweep_at_ = time + sweep_interval;
            publications_.sweep([this](int descriptor) {
                return std::ranges::any_of(
                    lines_, [&](const auto& line) { return line->monitor.is_open(descriptor); });
            });
        }
        return found;
    }

protected:
    /// Whether to deliver a message, which it may change. It counts one that it drops.
    virtual bool admit(ZmqLine& /*line*/, Message& message) { return fits(message.bytes()); }

    bool fits(ByteCount payload, std::string_view peer = {}) {
        if (payload > config_.max_message_size) {
            count_oversized(peer);
        }
        return payload <= config_.max_message_size;
    }

    /// A line that binds has queues only for the peers that are there, so libzmq decides for it.
    static bool may_have_peer(const ZmqLine& line) { return !line.dial || line.peers != 0; }

    ZmqLine* send_in_turn(const Message& message) {
        const auto send = [&](ZmqLine& line) {
            return may_have_peer(line) && line.socket.send(message.parts, queued_) == 0;
        };
        ZmqLine* line = take_turn(sending_, send);
        if (line == nullptr && counters_.peers.get() == 0) {
            // The answer to a newcomer's message may be due before the next poll().
            follow_all_peers();
            line = take_turn(sending_, send);
        }
        note_queue(full_, line == nullptr && counters_.peers.get() != 0);
        return line;
    }

    void follow_all_peers() {
        for (const auto& line : lines_) {
            follow_peers(*line);
        }
    }

    void follow_peers(ZmqLine& line) {
        line.monitor.poll(
            [this, &line](Event event, std::string_view address) { hear(line, event, address); });
    }

    bool full_ = false;

private:
    struct Turn {
        std::size_t line = 0;
        std::size_t taken = 0;
    };

    /// The first line on which `attempt` succeeds. Each has as many turns in a row as it has peers.
    template <class Attempt>
    ZmqLine* take_turn(Turn& turn, const Attempt& attempt) {
        for (std::size_t tried = 0; tried < lines_.size(); ++tried) {
            ZmqLine& line = *lines_[turn.line];
            const bool worked = attempt(line);
            if (!worked || ++turn.taken >= line.peers) {
                turn = {.line = turn.line + 1 < lines_.size() ? turn.line + 1 : 0};
            }
            if (worked) {
                return &line;
            }
        }
        return nullptr;
    }

    bool read(ZmqLine& line) {
        // A message arrives whole, so only its first part can be absent.
        while (line.socket.receive(spare_->frame)) {
            ReceivedFrame* const owner = std::exchange(spare_, std::make_unique<ReceivedFrame>()).release();
            incoming_.parts.emplace_back(frame_bytes(owner->frame), owner);
            if (!owner->frame.more()) {
                incoming_.publication = publications_.of(owner->frame);
                return true;
            }
        }
        incoming_.parts.clear();
        return false;
    }

    void hear(ZmqLine& line, Event event, std::string_view address) {
        const bool closed = event == Event::left || event == Event::refused;
        if (line.dial) {
            line.redial_at = closed ? now() + redial_delay : never;
            line.cut_off = event == Event::left;
        }
        if (event == Event::refused) {
            context_.count_refusal(address,
                                   fmt::format("it does not speak ZMTP 3, is not allowed, has a wrong key, "
                                               "or is no partner for a {} socket",
                                               to_text(config_.type)));
        } else if (event == Event::joined && config_.type == SocketType::pair && line.peers != 0) {
            ++unwanted_;
            context_.count_refusal(address, "this pair socket has a peer already");
        } else if (event == Event::joined) {
            count_join(line, address);
        } else if (event == Event::left && unwanted_ != 0) {
            --unwanted_;
        } else if (event == Event::left) {
            count_leave(line, address);
        }
    }

    void give_up_connection(ZmqLine& line) {
        if (std::exchange(line.cut_off, false)) {
            context_.count_malformed({}, "it breaks ZMTP, or has a part above the hard cap");
        }
        redial(line);
    }

    Turn sending_;
    Turn receiving_;
    std::unique_ptr<ReceivedFrame> spare_ = std::make_unique<ReceivedFrame>();
    Message incoming_;
    ZmqPublications publications_;
    Instant sweep_at_{};
    /// Connections to a pair beyond the first, which libzmq keeps and ignores.
    std::size_t unwanted_ = 0;
};

class Subscriber final : public NativeSocket {
public:
    Subscriber(const ZmqContext& zmq, const SocketContext& context, int type)
        : NativeSocket(zmq, context, type) {
        for (const auto& line : lines_) {
            // libzmq drops the subscriptions that do not fit in the queue.
            line->socket.set(zmq::sockopt::sndhwm,
                             type == ZMQ_SUB || config_.snd_buf_size == 0
                                 ? 0
                                 : static_cast<int>(std::max(config_.snd_buf_size, max_queue)));
        }
    }

    void subscribe(std::string_view prefix) override { announce({true, prefix}); }
    void unsubscribe(std::string_view prefix) override { announce({false, prefix}); }

    Sent try_send(const Message& message) override {
        if (config_.type == SocketType::sub) {
            return Sent::refused;
        }
        const bool is_subscription = PrefixChange::from(message).has_value();
        for (const auto& line : lines_) {
            if (is_subscription || may_have_peer(*line)) {
                line->socket.send(message.parts);
            }
        }
        return Sent::done;
    }

private:
    void announce(const PrefixChange& change) {
        for (const auto& line : lines_) {
            if (config_.type == SocketType::sub && change.starts) {
                line->socket.set(zmq::sockopt::subscribe, change.prefix);
            } else if (config_.type == SocketType::sub) {
                line->socket.set(zmq::sockopt::unsubscribe, change.prefix);
            } else {
                line->socket.send(std::array{change.part()});
            }
        }
    }
};

/// It may ask again once the peer that it asked has gone, where libzmq's would wait for ever.
class Requester final : public NativeSocket {
public:
    Requester(const ZmqContext& zmq, const SocketContext& context) : NativeSocket(zmq, context, ZMQ_REQ) {
        for (const auto& line : lines_) {
            line->socket.set(zmq::sockopt::req_relaxed, 1);
        }
    }

    Sent try_send(const Message& message) override {
        if (asked_ != nullptr) {
            poll();
        }
        if (asked_ != nullptr) {
            return Sent::refused;
        }
        asked_ = send_in_turn(message);
        if (asked_ == nullptr) {
            return Sent::again;
        }
        desertions_ = asked_->desertions;
        return Sent::done;
    }

    Readiness poll() override {
        Readiness found = NativeSocket::poll();
        if (asked_ != nullptr && !found.readable && asked_->desertions != desertions_) {
            counters_.peer_gone.add();
            if (asked_->dial && asked_->peers == 0) {
                // The request may still wait in the queue, and its answer would pass for the next one's.
                redial(*asked_);
            }
            asked_ = nullptr;
            found = NativeSocket::poll();
        }
        return {.readable = found.readable, .writable = found.writable && asked_ == nullptr};
    }

private:
    bool admit(ZmqLine& line, Message& message) override {
        if (&line != asked_) {
            context_.count_malformed({}, "it is no reply to the open request");
            return false;
        }
        asked_ = nullptr;
        return fits(message.bytes());
    }

    ZmqLine* asked_ = nullptr;
    /// That line's `desertions` when the request was sent.
    std::uint64_t desertions_ = 0;
};

class Router : public NativeSocket {
public:
    Router(const ZmqContext& zmq, const SocketContext& context) : NativeSocket(zmq, context, ZMQ_ROUTER) {
        for (const auto& line : lines_) {
            line->socket.set(zmq::sockopt::router_mandatory, 1);
            // A peer that restarts has its old identity, which libzmq may not have let go of yet.
            line->socket.set(zmq::sockopt::router_handover, 1);
        }
    }

    Sent try_send(const Message& message) override {
        if (message.parts.size() < 2) {
            return Sent::refused;
        }
        return route(message.parts, nullptr, config_.when_full == WhenFull::block);
    }

    Readiness poll() override {
        retry_at_ = retry_at_ != never && now() < retry_at_ ? retry_at_ : never;
        return {.readable = NativeSocket::poll().readable, .writable = retry_at_ == never};
    }

    Instant deadline() const override { return std::min(NativeSocket::deadline(), retry_at_); }

protected:
    /// Sends to the peer that the first part names: on `only`, or else on whichever line has it.
    Sent route(std::span<const Part> parts, ZmqLine* only, bool waits) {
        int code = offer(parts, only);
        if (code != 0) {
            // A send hears of new peers and of new room only every millisecond.
            NativeSocket::poll();
            code = offer(parts, only);
        }
        note_queue(full_, code == EAGAIN, parts.front().text());
        if (code == EAGAIN && waits) {
            // libzmq tells only whether any peer has room, not whether this one has.
            retry_at_ = now() + 1ms;
            return Sent::again;
        }
        if (code != 0) {
            (code == EAGAIN ? counters_.queue_full : counters_.peer_gone).add();
        }
        return Sent::done;
    }

private:
    int offer(std::span<const Part> parts, ZmqLine* only) {
        int code = EHOSTUNREACH;
        for (auto line = lines_.begin(); line != lines_.end() && code == EHOSTUNREACH; ++line) {
            if ((only == nullptr || only == line->get()) && may_have_peer(**line)) {
                code = (*line)->socket.send(parts);
            }
        }
        return code;
    }

    bool admit(ZmqLine& /*line*/, Message& message) override {
        return fits(message.bytes() - message.parts.front().size(), message.parts.front().text());
    }

    Instant retry_at_ = never;
};

/// It is a ROUTER to libzmq, whose REP can neither pass over a request nor tell that it has dropped a reply.
class Replier final : public Router {
public:
    using Router::Router;

    Sent try_send(const Message& message) override {
        if (asker_ == nullptr) {
            return Sent::refused;
        }
        const std::size_t envelope_size = envelope_.size();
        envelope_.insert(envelope_.end(), message.parts.begin(), message.parts.end());
        const Sent sent = route(envelope_, asker_, config_.when_full == WhenFull::block);
        envelope_.resize(sent == Sent::done ? 0 : envelope_size);
        asker_ = sent == Sent::done ? nullptr : asker_;
        return sent;
    }

    bool try_receive(Message& message) override { return asker_ == nullptr && Router::try_receive(message); }

    Readiness poll() override {
        const Readiness found = Router::poll();
        return {.readable = found.readable && asker_ == nullptr,
                .writable = found.writable && asker_ != nullptr};
    }

private:
    bool admit(ZmqLine& line, Message& message) override {
        std::vector<Part>& parts = message.parts;
        const auto delimiter = std::find_if(parts.begin() + 1, parts.end() - 1,
                                            [](const Part& part) { return part.size() == 0; });
        if (delimiter == parts.end() - 1) {
            context_.count_malformed(parts.front().text(), "a request needs an empty part before its body");
            return false;
        }
        envelope_.assign(parts.begin(), delimiter + 1);
        parts.erase(parts.begin(), delimiter + 1);
        asker_ = fits(message.bytes(), envelope_.front().text()) ? &line : nullptr;
        return asker_ != nullptr;
    }

    ZmqLine* asker_ = nullptr;
    std::vector<Part> envelope_;
};

}  // namespace

std::unique_ptr<Socket> make_native_socket(const ZmqContext& zmq, const SocketContext& context) {
    using enum SocketType;
    switch (const SocketType type = context.config.type) {
        case sub:
        case xsub:
            return std::make_unique<Subscriber>(zmq, context, type == sub ? ZMQ_SUB : ZMQ_XSUB);
        case req:
            return std::make_unique<Requester>(zmq, context);
        case rep:
            return std::make_unique<Replier>(zmq, context);
        case router:
            return std::make_unique<Router>(zmq, context);
        case push:
        case pull:
            return std::make_unique<NativeSocket>(zmq, context, type == push ? ZMQ_PUSH : ZMQ_PULL);
        default:
            return std::make_unique<NativeSocket>(zmq, context, type == pair ? ZMQ_PAIR : ZMQ_DEALER);
    }
}

}  // namespace weir::transport::zeromq
