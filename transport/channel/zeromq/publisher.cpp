// pub and xpub, which frame their own messages on libzmq's STREAM sockets.
//
// libzmq's XPUB cannot count its drops. With ZMQ_XPUB_NODROP one full subscriber stops all; without it, a
// full one is passed over in silence until it has room. And in 4.3.4 the manual mode, which alone can send to
// one subscriber, keeps a pointer to a subscriber that has gone.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string>

#include "core/containers.h"
#include "core/text.h"
#include "transport/channel/message.h"
#include "transport/channel/subscriptions.h"
#include "transport/channel/zeromq/handles.h"
#include "transport/channel/zeromq/line_socket.h"
#include "transport/channel/zeromq/monitor.h"
#include "transport/channel/zeromq/zap_authenticator.h"

namespace weir::transport::zeromq {
namespace {

// ZMTP 3.1 with the NULL mechanism (https://rfc.zeromq.org/spec/37/), as far as a publisher needs it.

using namespace std::string_view_literals;

constexpr std::uint8_t more_flag = 1;
constexpr std::uint8_t long_flag = 2;
constexpr std::uint8_t command_flag = 4;

constexpr std::size_t signature_size = 10;
constexpr std::size_t greeting_size = 64;
constexpr std::size_t longest_header = 9;
constexpr ByteCount longest_zmtp_command = 64 * kib;
constexpr std::size_t most_parts = 65536;

void append_number(std::string& to, std::uint64_t number, int bytes) {
    for (int shift = 8 * (bytes - 1); shift >= 0; shift -= 8) {
        to += static_cast<char>(number >> shift);
    }
}

std::uint64_t read_number(std::string_view bytes) {
    std::uint64_t number = 0;
    for (const char byte : bytes) {
        number = number << 8 | static_cast<std::uint8_t>(byte);
    }
    return number;
}

void append_header(std::string& to, std::uint8_t flags, std::size_t size) {
    const bool is_long = size > UINT8_MAX;
    to += static_cast<char>(is_long ? flags | long_flag : flags);
    append_number(to, size, is_long ? 8 : 1);
}

/// Takes a text whose size stands before it. One that is cut short ends with the data.
std::string_view take_sized(std::string_view& data, std::size_t width) {
    const std::uint64_t size = read_number(data.substr(0, width));
    data.remove_prefix(std::min(width, data.size()));
    const std::string_view text = data.substr(0, size);
    data.remove_prefix(text.size());
    return text;
}

std::string zmtp_command(std::string_view name, std::string_view data) {
    std::string frame;
    append_header(frame, command_flag, 1 + name.size() + data.size());
    append_number(frame, name.size(), 1);
    return frame.append(name).append(data);
}

/// The greeting and the READY command of a socket of that type, such as "PUB".
std::string zmtp_opening(std::string_view type) {
    std::string greeting("\xff\0\0\0\0\0\0\0\1\x7f\3\1NULL"sv);
    greeting.resize(greeting_size);
    std::string properties = "\x0bSocket-Type";
    append_number(properties, type.size(), 4);
    return greeting + zmtp_command("READY", properties.append(type));
}

/// The value of a property in the data of a READY command, or nothing. `name` is in lower case.
std::string_view zmtp_property(std::string_view data, std::string_view name) {
    while (!data.empty()) {
        const std::string_view key = take_sized(data, 1);
        const std::string_view value = take_sized(data, 4);
        if (lower_case(key) == name) {
            return value;
        }
    }
    return {};
}

class ZmtpEncoder {
public:
    /// The bytes of a message as pieces, none empty, which hold until the next call. Large parts are pieces
    /// of their own, and are not copied.
    std::span<const Part> encode(const Message& message) {
        std::size_t copied = 0;
        for (const Part& part : message.parts) {
            copied += longest_header + (part.size() < zero_copy_size ? part.size() : 0);
        }
        pieces_.clear();
        bytes_.clear();
        // The pieces point into it.
        bytes_.reserve(copied);
        std::size_t start = 0;
        const auto end_piece = [&] {
            pieces_.emplace_back(text_bytes(bytes_).subspan(std::exchange(start, bytes_.size())));
        };
        for (const Part& part : message.parts) {
            append_header(bytes_, &part == &message.parts.back() ? 0 : more_flag, part.size());
            if (part.size() < zero_copy_size) {
                bytes_ += part.text();
            } else {
                end_piece();
                pieces_.push_back(part.kept());
            }
        }
        if (start != bytes_.size()) {
            end_piece();
        }
        return pieces_;
    }

    /// Lets go of the message's memory.
    void clear() { pieces_.clear(); }

private:
    std::string bytes_;
    std::vector<Part> pieces_;
};

/// Reads what one peer sends, from its greeting on.
class ZmtpDecoder {
public:
    enum class Found : std::uint8_t {
        /// It has used all the bytes.
        nothing,
        command,
        message,
        /// A message above the limit has been passed over.
        oversized,
        /// The bytes are not ZMTP 3 without security, so nothing more can be read.
        garbage,
    };

    explicit ZmtpDecoder(ByteCount longest_message) : longest_message_(longest_message) {}

    /// Takes bytes from the front of `input` until it has found something.
    Found decode(std::string_view& input) {
        for (;;) {
            if (std::exchange(field_is_stale_, false)) {
                field_.clear();
            }
            const std::string_view taken = input.substr(0, missing_);
            if (stage_ != Stage::body || !skipping_ || (flags_ & command_flag) != 0) {
                field_ += taken;
            }
            input.remove_prefix(taken.size());
            missing_ -= taken.size();
            if (missing_ != 0) {
                return Found::nothing;
            }
            if (const Found found = end_field(); found != Found::nothing) {
                return found;
            }
        }
    }

    std::string_view command_name() const { return std::string_view(field_).substr(1, name_size()); }
    std::string_view command_data() const { return std::string_view(field_).substr(1 + name_size()); }
    std::vector<Part> take_message() { return std::exchange(parts_, {}); }

private:
    enum class Stage : std::uint8_t { signature, version, greeting, flags, size, body };

    std::size_t name_size() const { return static_cast<std::uint8_t>(field_[0]); }

    Found expect(Stage stage, std::uint64_t size) {
        stage_ = stage;
        missing_ = size;
        field_is_stale_ = true;
        return Found::nothing;
    }

    Found end_field() {
        switch (stage_) {
            case Stage::signature:
                // The rest of the signature, and the major version.
                return field_ == "\xff" ? expect(Stage::version, signature_size) : Found::garbage;
            case Stage::version:
                return field_[signature_size - 2] == '\x7f' && field_.back() >= 3
                           ? expect(Stage::greeting, greeting_size - signature_size - 1)
                           : Found::garbage;
            case Stage::greeting:
                return field_.compare(1, 5, "NULL\0"sv) == 0 ? expect(Stage::flags, 1) : Found::garbage;
            case Stage::flags:
                flags_ = static_cast<std::uint8_t>(field_[0]);
                return flags_ <= (more_flag | long_flag | command_flag)
                           ? expect(Stage::size, (flags_ & long_flag) != 0 ? 8 : 1)
                           : Found::garbage;
            case Stage::size:
                return start_body();
            default:
                return end_body();
        }
    }

    Found start_body() {
        const std::uint64_t size = read_number(field_);
        if ((flags_ & command_flag) != 0) {
            return size == 0 || size > longest_zmtp_command ? Found::garbage : expect(Stage::body, size);
        }
        skipping_ = skipping_ || size > longest_message_ - message_size_ || parts_.size() == most_parts;
        message_size_ += skipping_ ? 0 : size;
        return expect(Stage::body, size);
    }

    Found end_body() {
        expect(Stage::flags, 1);
        if ((flags_ & command_flag) != 0) {
            return name_size() < field_.size() ? Found::command : Found::garbage;
        }
        if (skipping_) {
            parts_.clear();
        } else {
            parts_.push_back(Part::copy_of(field_));
        }
        if ((flags_ & more_flag) != 0) {
            return Found::nothing;
        }
        message_size_ = 0;
        return std::exchange(skipping_, false) ? Found::oversized : Found::message;
    }

    ByteCount longest_message_;
    Stage stage_ = Stage::signature;
    std::uint64_t missing_ = 1;
    std::string field_;
    bool field_is_stale_ = false;
    std::uint8_t flags_ = 0;
    std::vector<Part> parts_;
    ByteCount message_size_ = 0;
    bool skipping_ = false;
};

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
