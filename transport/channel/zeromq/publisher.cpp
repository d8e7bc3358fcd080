// pub and xpub, which frame their own messages on libzmq's STREAM sockets.
//
// libzmq's XPUB cannot count its drops. With ZMQ_XPUB_NODROP one full subscriber stops all; without it, a
// full one is passed over in silence until it has room. And in 4.3.4 the manual mode, which alone can send to
// one subscriber, keeps a pointer to a subscriber that has gone.

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "core/containers.h"
#include "core/text.h"
#include "transport/channel/subscriptions.h"
#include "transport/channel/zeromq/line_socket.h"
#include "transport/channel/zeromq/monitor.h"
#include "transport/channel/zeromq/zap_authenticator.h"
#include "transport/channel/zeromq/zmtp.h"

namespace weir::transport::zeromq {
namespace {

using Found = ZmtpDecoder::Found;

constexpr Duration longest_handshake = 30s;
constexpr Duration publisher_redial_delay = 100ms;
constexpr ByteCount longest_subscription = 64 * kib;
/// What one peer's prefixes may take, each with the cost of keeping it.
constexpr ByteCount most_prefix_bytes = 64 * mib;
constexpr ByteCount prefix_cost = 128;
/// The most blocks that one poll() reads from a line, so that a flood cannot hold its caller.
constexpr int most_blocks = 256;

/// The messages that wait in libzmq for one subscriber. libzmq's thread shares it.
struct Backlog {
    std::atomic<std::uint32_t> messages{0};
    std::atomic<bool> awaited{false};
    std::shared_ptr<const Bell> bell;
};

/// Travels with the last piece of a run of messages, and takes them off the backlog when it has been written.
class Receipt final : public PartOwner {
public:
    Receipt(const Part& piece, std::shared_ptr<Backlog> backlog, std::uint32_t messages)
        : piece_(piece.kept()), backlog_(std::move(backlog)), messages_(messages) {
        backlog_->messages += messages;
    }

    ByteView bytes() const { return piece_.bytes(); }

private:
    void released() override {
        backlog_->messages -= messages_;
        if (backlog_->awaited.exchange(false)) {
            backlog_->bell->ring();
        }
        delete this;
    }

    Part piece_;
    std::shared_ptr<Backlog> backlog_;
    std::uint32_t messages_;
};

struct SubscriberState {
    ZmqLine* line = nullptr;
    /// libzmq's name for the connection.
    std::string route;
    std::string address;
    ZmtpDecoder decoder;
    std::uint64_t publication = new_publication();
    /// Never, once it has joined.
    Instant handshake_ends = now() + longest_handshake;
    std::set<std::string, std::less<>> prefixes;
    ByteCount prefix_bytes = 0;
    std::shared_ptr<Backlog> backlog = std::make_shared<Backlog>();
    /// Messages since the last receipt.
    std::uint32_t run = 0;
    bool full = false;
    bool gone = false;

    bool has_joined() const { return handshake_ends == never; }
};

/// Speaks ZMTP itself over a ZMQ_STREAM socket. libzmq's PUB socket drops messages for a slow subscriber
/// without telling anyone, and weir counts the drops of each subscriber.
class Publisher final : public LineSocket {
public:
    Publisher(const ZmqContext& zmq, const SocketContext& context)
        : LineSocket(zmq, context, ZMQ_STREAM), longest_run_(std::clamp(config_.snd_buf_size / 16, 1U, 32U)) {
        for (const auto& line : lines_) {
            // The backlog is the limit, since libzmq would count the pieces of a message.
            line->socket.set(zmq::sockopt::sndhwm, 0);
            // Bytes that were meant for one connection must not start the next.
            line->socket.set(zmq::sockopt::immediate, 1);
        }
        if (config_.checks_addresses()) {
            authenticator_ = &zmq.authenticator();
            zap_domain_ = authenticator_->admit(AllowList(config_.allow_from));
        }
        watched_.add(bell_->fd());
    }

    Sent try_send(const Message& message) override { return publish(message, 0); }

    Sent try_send_to_newcomer(const Message& message) override {
        return newcomer_ == 0 ? Sent::done : publish(message, newcomer_);
    }

    bool try_receive(Message& message) override {
        if (inbox_.empty()) {
            return false;
        }
        message = std::exchange(inbox_.front(), {});
        inbox_.pop_front();
        if (const auto change = PrefixChange::from(message); change && change->starts) {
            newcomer_ = message.publication;
        }
        return true;
    }

    Readiness poll() override {
        if (waits()) {
            bell_->clear();
        }
        const Instant time = now();
        for (const auto& line : lines_) {
            serve(*line, time);
        }
        std::uint32_t depth = 0;
        bool has_room = true;
        for (auto& [route, peer] : subscribers_) {
            if (time >= peer.handshake_ends) {
                turn_away(peer, "it did not finish its handshake");
            }
            depth = std::max(depth, peer.backlog->messages.load());
            has_room = has_room && (peer.gone || !is_full(peer));
        }
        std::erase_if(subscribers_, [](const auto& entry) { return entry.second.gone; });
        counters_.queue_depth.set(depth);
        // What was sent above may have swallowed the signal that input waits.
        has_input_ = std::ranges::count_if(lines_, [](const auto& line) {
                         return (line->socket.events() & ZMQ_POLLIN) != 0;
                     }) != 0;
        return {.readable = !inbox_.empty(), .writable = has_room || !waits()};
    }

    bool prepare_to_sleep(Readiness wanted) override {
        for (auto& [route, peer] : subscribers_) {
            peer.backlog->awaited = wanted.writable && waits() && is_full(peer);
        }
        return LineSocket::prepare_to_sleep(wanted);
    }

    Instant deadline() const override {
        Instant first = has_input_ ? Instant() : LineSocket::deadline();
        for (const auto& [route, peer] : subscribers_) {
            first = std::min(first, peer.handshake_ends);
        }
        return first;
    }

private:
    bool waits() const { return config_.when_full == WhenFull::block; }

    bool is_full(const SubscriberState& peer) const {
        return config_.snd_buf_size != 0 && peer.backlog->messages >= config_.snd_buf_size;
    }

    /// To each subscriber that wants it, or to the one of the publication `only`.
    Sent publish(const Message& message, std::uint64_t only) {
        chosen_.clear();
        bool wanted = false;
        for (auto& [route, peer] : subscribers_) {
            if ((only != 0 && peer.publication != only) || !has_prefix_of(peer.prefixes, message)) {
                continue;
            }
            wanted = true;
            note_queue(peer.full, is_full(peer), peer.address);
            if (!peer.full) {
                chosen_.push_back(&peer);
            } else if (waits()) {
                return Sent::again;
            } else {
                counters_.queue_full.add();
            }
        }
        if (chosen_.empty()) {
            counters_.unwanted.add(wanted ? 0 : 1);
            return Sent::done;
        }
        const std::span<const Part> pieces = encoder_.encode(message);
        for (SubscriberState* peer : chosen_) {
            if (!write(*peer, pieces)) {
                counters_.peer_gone.add();
                drop(*peer);
            }
        }
        encoder_.clear();
        return Sent::done;
    }

    /// An empty frame closes the connection.
    static bool write(SubscriberState& peer, zmq::message_t&& frame) {
        zmq::message_t route = frame_of(Part(text_bytes(peer.route)));
        return peer.line->socket.send(route, true) == 0 && peer.line->socket.send(frame, false) == 0;
    }

    bool write(SubscriberState& peer, std::span<const Part> pieces) const {
        for (const Part& piece : pieces.first(pieces.size() - 1)) {
            if (!write(peer, frame_of(piece))) {
                return false;
            }
        }
        if (++peer.run < longest_run_) {
            return write(peer, frame_of(pieces.back()));
        }
        auto* receipt = new Receipt(pieces.back(), peer.backlog, std::exchange(peer.run, 0));
        return write(peer, frame_of(receipt->bytes(), *receipt));
    }

    void serve(ZmqLine& line, Instant time) {
        line.monitor.poll([&](ZmqMonitor::Event event, std::string_view /*address*/) {
            if (line.dial && event != ZmqMonitor::Event::retrying) {
                hang_up(line);
            }
        });
        zmq::message_t route;
        zmq::message_t block;
        for (int i = 0; i < most_blocks && line.socket.receive(route) && line.socket.receive(block); ++i) {
            const auto found = subscribers_.find({&line, route.to_string()});
            if (found != subscribers_.end() && block.empty()) {
                lose(found->second);
            } else if (found != subscribers_.end()) {
                read(found->second, block.to_string_view());
            } else if (block.empty()) {
                greet(line, route.to_string(), zmq_msg_gets(block.handle(), "Peer-Address"));
            }
        }
        if (time >= line.redial_at) {
            hang_up(line);
            redial(line);
        }
    }

    /// A STREAM socket that has lost a connection of its own making does not make another.
    void hang_up(ZmqLine& line) {
        for (auto& [route, peer] : subscribers_) {
            if (peer.line == &line) {
                lose(peer);
            }
        }
        line.redial_at = now() + publisher_redial_delay;
    }

    void greet(ZmqLine& line, const std::string& route, const char* address) {
        const bool receives = config_.type == SocketType::xpub;
        SubscriberState peer{
            .line = &line,
            .route = route,
            .address = address != nullptr ? address : "",
            .decoder = ZmtpDecoder(std::max(longest_subscription, receives ? config_.max_message_size : 0))};
        if (!line.dial && authenticator_ != nullptr &&
            !authenticator_->admits_host(zap_domain_, peer.address)) {
            if (write(peer, zmq::message_t())) {
                context_.count_refusal(peer.address, "it is not in 'allow_from'");
            }
            return;
        }
        peer.backlog->bell = bell_;
        const std::string opening = zmtp_opening(receives ? "XPUB" : "PUB");
        if (write(peer, frame_of(Part(text_bytes(opening))))) {
            subscribers_.emplace(std::pair(&line, route), std::move(peer));
        }
    }

    void read(SubscriberState& peer, std::string_view input) {
        while (!peer.gone) {
            const Found found = peer.decoder.decode(input);
            if (found == Found::nothing) {
                return;
            }
            if (found == Found::command) {
                obey(peer, peer.decoder.command_name(), peer.decoder.command_data());
            } else if (!peer.has_joined()) {
                turn_away(peer, "it does not speak ZMTP 3");
            } else if (found == Found::garbage) {
                context_.count_malformed(peer.address, "it breaks ZMTP");
                drop(peer);
            } else if (found == Found::oversized) {
                count_oversized(peer.address);
            } else {
                take(peer, {peer.decoder.take_message(), peer.publication});
            }
        }
    }

    void obey(SubscriberState& peer, std::string_view command, std::string_view data) {
        if (!peer.has_joined()) {
            const std::string_view type = command == "READY" ? zmtp_property(data, "socket-type") : "";
            if (type != "SUB" && type != "XSUB") {
                turn_away(peer, fmt::format("its type, {}, is no partner for a publisher", in_quotes(type)));
                return;
            }
            peer.handshake_ends = never;
            count_join(*peer.line, peer.address);
        } else if (command == "SUBSCRIBE" || command == "CANCEL") {
            change_prefixes(peer, {command == "SUBSCRIBE", data});
        } else if (command == "PING" && data.size() >= 2 && !is_full(peer)) {
            // After the time to live comes a context of up to 16 bytes, which is sent back.
            const std::string pong = zmtp_command("PONG", data.substr(2, 16));
            write(peer, std::array{Part(text_bytes(pong))});
        }
    }

    void take(SubscriberState& peer, Message message) {
        if (const auto change = PrefixChange::from(message)) {
            change_prefixes(peer, *change);
        } else if (message.bytes() > config_.max_message_size) {
            count_oversized(peer.address);
        } else {
            pass_on(std::move(message), config_.rcv_buf_size == 0 ? SIZE_MAX : config_.rcv_buf_size);
        }
    }

    void change_prefixes(SubscriberState& peer, const PrefixChange& change) {
        const ByteCount cost = prefix_cost + change.prefix.size();
        const auto held = peer.prefixes.find(change.prefix);
        if (change.starts && peer.prefix_bytes + cost > most_prefix_bytes) {
            context_.count_malformed(peer.address, "it is one subscription too many");
        } else if (change.starts) {
            peer.prefix_bytes += peer.prefixes.emplace(change.prefix).second ? cost : 0;
            pass_on({{change.part()}, peer.publication}, max_queue);
        } else if (held != peer.prefixes.end()) {
            peer.prefixes.erase(held);
            peer.prefix_bytes -= cost;
            cancel(peer, change.prefix);
        }
    }

    /// As in ZeroMQ, an xpub hears of it when nobody has the prefix any more.
    void cancel(const SubscriberState& peer, std::string_view prefix) {
        const auto has_it = [&](const auto& entry) { return entry.second.prefixes.contains(prefix); };
        if (std::ranges::none_of(subscribers_, has_it)) {
            pass_on({{PrefixChange{false, prefix}.part()}, peer.publication}, max_queue);
        }
    }

    /// Reading never stops for a full queue, since subscriptions must take effect whether or not anybody
    /// receives.
    void pass_on(Message message, std::size_t most_waiting) {
        if (config_.type != SocketType::xpub) {
            return;
        }
        if (inbox_.size() >= most_waiting) {
            counters_.queue_full.add();
            return;
        }
        inbox_.push_back(std::move(message));
    }

    void lose(SubscriberState& peer) {
        if (peer.has_joined()) {
            drop(peer);
        } else {
            turn_away(peer, "it left during its handshake");
        }
    }

    void turn_away(SubscriberState& peer, std::string_view cause) {
        if (!peer.gone) {
            context_.count_refusal(peer.address, cause);
            drop(peer);
        }
    }

    void drop(SubscriberState& peer) {
        if (std::exchange(peer.gone, true)) {
            return;
        }
        write(peer, zmq::message_t());
        for (const std::string& prefix : std::exchange(peer.prefixes, {})) {
            cancel(peer, prefix);
        }
        if (peer.has_joined()) {
            count_leave(*peer.line, peer.address);
        }
        if (peer.line->dial) {
            peer.line->redial_at = now() + publisher_redial_delay;
        }
    }

    /// A receipt costs more than a small message, so one stands for several.
    std::uint32_t longest_run_;
    /// libzmq does not authenticate a STREAM socket's peers, so this class asks. Null if all may connect.
    ZapAuthenticator* authenticator_ = nullptr;
    std::string zap_domain_;
    std::shared_ptr<const Bell> bell_ = std::make_shared<const Bell>();
    std::map<std::pair<const ZmqLine*, std::string>, SubscriberState> subscribers_;
    std::vector<SubscriberState*> chosen_;
    ZmtpEncoder encoder_;
    /// What an xpub has to receive.
    Queue<Message> inbox_;
    std::uint64_t newcomer_ = 0;
    bool has_input_ = false;
};

}  // namespace

std::unique_ptr<Socket> make_publisher(const ZmqContext& zmq, const SocketContext& context) {
    return std::make_unique<Publisher>(zmq, context);
}

}  // namespace weir::transport::zeromq
