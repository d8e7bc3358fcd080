#include "transport/protocol/connections.h"

#include <fmt/core.h>
#include <sys/random.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/log.h"
#include "core/options/units.h"
#include "core/text.h"
#include "transport/channel/zeromq/zap_authenticator.h"
#include "transport/protocol/wire.h"

namespace weir::transport::protocol {
namespace {

using zeromq::ZmqMonitor;

constexpr Duration dial_patience = 3s;
constexpr Duration redial_delay = 20ms;
constexpr Duration failover_delay = 100ms;
/// The heartbeat assumed for a connection that has not announced one.
constexpr Duration strangers_heartbeat = 20s;
/// Long enough for the reply to a goodbye to be sent.
constexpr int linger_milliseconds = 200;
/// Extra reads to allow for connections that share a ROUTER's round-robin but have not been seen yet.
constexpr std::size_t spare_turns = 64;

/// Just under three heartbeats, so that the loss is reported within three.
Duration longest_silence(Duration heartbeat) {
    return heartbeat * 11 / 4;
}

/// A connection with this many wire messages waiting is dropped.
constexpr int longest_send_queue = 1 << 18;
constexpr int longest_receive_queue = 128;

/// Every option of every socket.
void set_up(zeromq::ZmqHandle& socket, const SocketConfig& config, bool binds) {
    socket.set(zmq::sockopt::sndhwm, longest_send_queue);
    socket.set(zmq::sockopt::rcvhwm, longest_receive_queue);
    // Above this size libzmq closes the connection. Below it, we can report an oversized message ourselves.
    const ByteCount cap = 2 * std::clamp(config.max_message_size, 8 * gib, 1024 * gib);
    socket.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(cap));
    // Without a domain libzmq takes any garbage for ZMTP 1.0.
    socket.set(zmq::sockopt::zap_domain, "plain");
    set_kernel_buffers(socket, config);
    if (binds) {
        socket.set(zmq::sockopt::router_mandatory, 1);
        socket.set(zmq::sockopt::backlog, 1024);
    } else {
        socket.set(zmq::sockopt::reconnect_ivl, 40);
        socket.set(zmq::sockopt::reconnect_ivl_max, 250);
        // The kernel backs off between retries, and would be slow to notice that a partition has ended.
        socket.set(zmq::sockopt::connect_timeout, 1000);
    }
}

constexpr std::size_t most_lines_a_minute = 20;

}  // namespace

void RejectionLog::refused(std::string_view peer, std::string_view cause, std::uint64_t endpoint) {
    if (refused_.size() == most_endpoints) {
        refused_.clear();
    }
    if (endpoint == 0 || refused_.insert(endpoint).second) {
        context_.counters.refused.add();
        tell(peer, fmt::format("turned a peer away: {}", cause));
    }
}

void RejectionLog::malformed(std::string_view peer, std::string_view cause) {
    context_.counters.malformed.add();
    tell(peer, fmt::format("dropped a message: {}", cause));
}

void RejectionLog::oversized(std::string_view peer) {
    context_.counters.oversized.add();
    tell(peer, fmt::format("dropped a message: it is larger than max_message_size, {}",
                           size_text(context_.config.max_message_size)));
}

void RejectionLog::tell(std::string_view peer, const std::string& text) {
    if (now() >= forget_at_) {
        logged_.clear();
        forget_at_ = now() + 1min;
    }
    const std::string line = fmt::format("{}: {} ({})", context_.config.name(), text, in_quotes(peer));
    if (logged_.size() < most_lines_a_minute && logged_.insert(line).second) {
        log_line(LogLevel::warning, line);
    }
    context_.tell(SocketEvent::Kind::error, peer, text);
}

LineEnd::LineEnd(const zeromq::ZmqContext& zmq, const SocketConfig& config, bool binds, WatchSet& watched,
                 WatchSet::Handler on_socket, WatchSet::Handler on_monitor)
    : handle(zmq, binds ? ZMQ_ROUTER : ZMQ_DEALER),
      monitor(zmq, handle),
      socket_watch_(watched, handle.fd(), std::move(on_socket)),
      monitor_watch_(watched, monitor.fd(), std::move(on_monitor)) {
    set_up(handle, config, binds);
}

std::uint64_t random_id() {
    std::uint64_t id = 0;
    while (id == 0) {
        if (::getrandom(&id, sizeof id, 0) < 0 && errno != EINTR) {
            throw_errno("cannot get a random number");
        }
    }
    return id;
}

Duration heartbeat_of(const SocketConfig& config) {
    return config.keys["heartbeat"].is_null() ? 1s : config.keys["heartbeat"].as_duration();
}

Connections::Connections(const zeromq::ZmqContext& zmq, const SocketContext& context, std::uint64_t id,
                         std::optional<SocketType> type, Listener& listener)
    : zmq_(zmq),
      config_(context.config),
      counters_(context.counters),
      listener_(listener),
      rejections_(context),
      id_(id),
      hello_{.type = type, .heartbeat = heartbeat_of(config_)},
      curve_(zeromq::read_curve_keys(config_)),
      failover_(!config_.keys["failover"].is_null() && config_.keys["failover"].as_flag()),
      wait_(failover_ ? std::max<Duration>(3 * hello_.heartbeat, 1s) : dial_patience) {
    if (std::ranges::any_of(config_.addresses, &ChannelAddress::binds)) {
        lines_.emplace_back();
        first_dial_ = 1;
    }
    for (std::size_t place = 0; place < config_.addresses.size(); ++place) {
        if (const ChannelAddress& address = config_.addresses[place]; !address.binds) {
            lines_.push_back({.dial = zeromq::ZmqDial(address), .address = address.text(), .place = place});
        }
    }
    for (std::size_t i = 0; i < lines_.size() && (!failover_ || i <= first_dial_); ++i) {
        open(i);
    }
}

Connections::~Connections() {
    for (Line& line : lines_) {
        if (!line.connections.empty()) {
            zmq_setsockopt(line.end->handle.handle(), ZMQ_LINGER, &linger_milliseconds, sizeof(int));
        }
    }
    counters_.peers.set(0);
}

void Connections::open(std::size_t index) {
    lines_[index].end = std::make_unique<LineEnd>(
        zmq_, config_, index < first_dial_, watched_, [this, index] { ready_.emplace_back(index, false); },
        [this, index] { ready_.emplace_back(index, true); });
    if (curve_) {
        zeromq::encrypt(zmq_, lines_[index].end->handle, *curve_, lines_[index].place);
    } else if (index < first_dial_) {
        zeromq::check_addresses(zmq_, lines_[index].end->handle, config_);
    }
    // libzmq's descriptors signal nothing until their socket has once been read empty.
    follow(index);
}

void Connections::bind() {
    std::string in_use;
    for (const ChannelAddress& address : config_.addresses) {
        in_use += in_use.empty() ? "" : ",";
        if (address.binds) {
            in_use += bindings_.emplace_back(lines_[0].end->handle, address, config_).address().text();
            stir(0);
        } else {
            in_use += address.text();
        }
    }
    counters_.address.set(in_use);
}

bool Connections::connect() {
    bool all = true;
    for (std::size_t i = first_dial_; i < lines_.size(); ++i) {
        if (Line& line = lines_[i]; line.end) {
            all = line.dial->start(line.end->handle) && all;
            redial_by(line, now() + wait_);
            stir(i);
        }
    }
    // With failover, a name that does not resolve is just one more unavailable server.
    return all || (failover_ && lines_.size() > first_dial_ + 1);
}

void Connections::redial_by(Line& line, Instant time) {
    line.redial_at = std::min(line.redial_at, time);
    due_ = std::min(due_, time);
}

/// Replaces the socket, so that nothing from the last connection stays in its queues.
void Connections::redial(std::size_t index) {
    for (auto& [route, connection] : lines_[index].connections) {
        suspect(connection);
    }
    drop_suspects(index, true);
    lines_[index].end.reset();
    lines_[index].redial_at = never;
    if (failover_) {
        index = index + 1 == lines_.size() ? first_dial_ : index + 1;
    }
    open(index);
    Line& line = lines_[index];
    line.dial->forget();
    line.dial->start(line.end->handle);
    redial_by(line, now() + wait_);
}

void Connections::set_heartbeat(Duration heartbeat) {
    if (std::exchange(hello_.heartbeat, heartbeat) != heartbeat) {
        beat_at_ = now();
        due_ = std::min(due_, beat_at_);
    }
}

void Connections::send(Connection& to, std::span<const Part> frames) {
    Line& line = lines_[to.line_];
    if (to.closed_ || !line.end) {
        return;
    }
    // A send can consume libzmq's signal that input is waiting, so check the line again.
    stir(to.line_);
    zmq::message_t route = zeromq::frame_of(Part(text_bytes(to.route_)));
    if ((!line.dial && line.end->handle.send(route, true) != 0) || line.end->handle.send(frames) != 0) {
        to.closed_ = true;
        suspect(to);
    }
}

void Connections::send(Connection& to, const WireHeader& header, std::string_view body) {
    const std::string frame = wire_frame(header, body);
    send(to, std::array{Part(text_bytes(frame))});
}

void Connections::greet(Connection& connection) {
    send(connection, {.source = id_}, write_hello(hello_));
}

void Connections::stir(std::size_t index) {
    if (!std::exchange(lines_[index].stirred, true)) {
        stirred_.push_back(index);
    }
}

void Connections::look() {
    ready_.clear();
    watched_.dispatch();
    for (const auto& [index, is_monitor] : ready_) {
        if (is_monitor) {
            follow(index);
        } else {
            stir(index);
        }
    }
}

/// Handles the events of a line's monitor.
void Connections::follow(std::size_t index) {
    Line& line = lines_[index];
    stir(index);
    bool hung_up = false;
    line.end->monitor.poll([&](ZmqMonitor::Event event, std::string_view address) {
        if (event == ZmqMonitor::Event::refused) {
            rejections_.refused(address,
                                "its handshake failed: it has a wrong key or another protocol, or "
                                "'allow_from' lacks the host that connects");
        }
        if (!line.dial) {
            return;
        }
        if (event == ZmqMonitor::Event::joined && line.connections.empty()) {
            greet(add(index, {}));
        } else if (event == ZmqMonitor::Event::left) {
            hung_up = true;
        } else if (failover_ && line.connections.empty()) {
            redial_by(line, now() + failover_delay);
        }
    });
    due_ = std::min(due_, line.end->monitor.deadline());
    for (auto& [route, connection] : line.connections) {
        const zeromq::KernelStream& stream = connection.stream_;
        if (line.dial ? hung_up : !line.end->monitor.is_open(stream.descriptor()) || !stream.is_open()) {
            connection.closed_ = true;
            suspect(connection);
        }
    }
}

Connection& Connections::add(std::size_t index, std::string_view route) {
    Connection& connection = lines_[index].connections[std::string(route)];
    connection.hello.heartbeat = strangers_heartbeat;
    connection.address = lines_[index].address;
    connection.place = lines_[index].place;
    connection.line_ = index;
    connection.route_ = route;
    connection.heard_ = now();
    return connection;
}

bool Connections::read() {
    for (bool looked = false; !stirred_.empty() || !looked;) {
        if (stirred_.empty()) {
            look();
            looked = true;
            continue;
        }
        const std::size_t index = stirred_.front();
        stirred_.pop_front();
        lines_[index].stirred = false;
        const bool found = lines_[index].end && receive(index);
        drop_suspects(index, !found);
        if (found) {
            stir(index);
            return true;
        }
    }
    return false;
}

bool Connections::receive(std::size_t index) {
    Line& line = lines_[index];
    zeromq::ZmqHandle& socket = line.end->handle;
    zmq::message_t route;
    zmq::message_t frame;
    if ((!line.dial && !socket.receive(route)) || !socket.receive(frame)) {
        return false;
    }
    ++line.reads;
    const auto found = line.connections.find(route.to_string_view());
    const bool is_new = found == line.connections.end();
    Connection& from = is_new ? add(index, route.to_string_view()) : found->second;
    if (from.stream_.descriptor() < 0) {
        inspect(from, frame);
    }
    for (bool more = true; more;) {
        more = frame.more();
        auto* owner = new zeromq::ReceivedFrame;
        owner->frame.move(frame);
        frames_.emplace_back(zeromq::frame_bytes(owner->frame), owner);
        more = more && socket.receive(frame);
    }
    from.heard_ = now();
    from.lost_at_.reset();
    if (from.closed_) {
        suspect(from);
    }
    if (!from.refused_) {
        handle(from);
    }
    frames_.clear();
    return true;
}

/// Learns a connection's descriptor and address from its first frame.
void Connections::inspect(Connection& connection, zmq::message_t& frame) {
    connection.stream_ = zeromq::KernelStream(zmq_msg_get(frame.handle(), ZMQ_SRCFD));
    if (const char* address = zmq_msg_gets(frame.handle(), "Peer-Address");
        address != nullptr && connection.address.empty()) {
        connection.address = address;
    }
    // libzmq tells the monitor before closing a descriptor, so one still open after this was ours above.
    follow(connection.line_);
    if (!lines_[connection.line_].end->monitor.is_open(connection.stream_.descriptor())) {
        connection.stream_ = {};
    }
}

void Connections::handle(Connection& from) {
    const ByteView first = frames_[0].bytes();
    const std::optional<WireHeader> header = read_header(first);
    if (!header) {
        return from.id == 0 ? refuse(from, header_fault(first))
                            : rejections_.malformed(from.address, header_fault(first));
    }
    const WireKind kind = header->kind;
    if (from.id == 0 && kind != WireKind::hello) {
        // libzmq has reconnected by itself, and is delivering messages meant for the previous connection.
        return;
    }
    const bool is_routing = kind == WireKind::route || kind == WireKind::gone;
    const bool is_own = header->source == from.id;
    if (from.id != 0 && (from.is_proxy() ? kind == WireKind::hello && !is_own : is_routing || !is_own)) {
        return rejections_.malformed(from.address, "it speaks for another endpoint");
    }
    if (kind == WireKind::gone) {
        return listener_.routed(from, header->source, nullptr);
    }
    if (kind != WireKind::hello && kind != WireKind::route) {
        return listener_.take(from, *header, frames_);
    }
    const std::optional<HelloBody> hello = read_hello(first.subspan(sizeof(WireHeader)));
    if (!hello || (is_routing ? !hello->type || hello->path.empty() : !hello->path.empty())) {
        rejections_.malformed(from.address, "its greeting or route is damaged");
    } else if (is_routing) {
        listener_.routed(from, header->source, &*hello);
    } else {
        meet(from, header->source, *hello);
    }
}

void Connections::meet(Connection& from, std::uint64_t id, const HelloBody& hello) {
    from.hello.heartbeat = hello.heartbeat;
    due_ = std::min(due_, from.heard_ + hello.heartbeat / 2);
    if (from.id != 0 || from.closed_) {
        return;
    }
    if (!lines_[from.line_].dial) {
        // Greet even a peer of the wrong type, so that it can report the mismatch.
        greet(from);
    }
    if (hello.type && hello_.type && !are_partners(*hello.type, *hello_.type)) {
        return refuse(
            from,
            fmt::format("its type, {}, is no partner for {}", to_text(*hello.type), to_text(*hello_.type)),
            id);
    }
    from.id = id;
    from.hello = hello;
    listener_.met(from);
}

void Connections::refuse(Connection& connection, std::string_view cause, std::uint64_t id) {
    connection.refused_ = true;
    connection.hello.heartbeat = strangers_heartbeat;
    rejections_.refused(connection.address, cause, id);
}

/// Schedules the connection to be dropped once none of its messages can still be unread.
void Connections::suspect(Connection& connection) {
    Line& line = lines_[connection.line_];
    if (!connection.lost_at_) {
        connection.lost_at_ = line.reads + line.connections.size() + spare_turns;
    }
    line.has_suspects = true;
    stir(connection.line_);
}

void Connections::drop_suspects(std::size_t index, bool drained) {
    Line& line = lines_[index];
    if (!std::exchange(line.has_suspects, false)) {
        return;
    }
    // Collect first: the listener may send, which creates new suspects that may still have unread messages.
    std::vector<Connection*> lost;
    for (auto& [route, connection] : line.connections) {
        if (connection.lost_at_ && (drained || line.reads >= *connection.lost_at_)) {
            connection.closed_ = true;
            lost.push_back(&connection);
        } else if (connection.lost_at_) {
            line.has_suspects = true;
        }
    }
    for (Connection* connection : lost) {
        connection->stream_.shut_down();
        if (connection->id != 0) {
            listener_.lost(*connection);
        }
        line.connections.erase(line.connections.find(connection->route_));
    }
    if (line.dial && !lost.empty()) {
        line.end.reset();
        redial_by(line, now() + redial_delay);
    }
}

bool Connections::tend() {
    look();
    const Instant time = now();
    if (time < due_) {
        return false;
    }
    const Duration stood_still = time - due_;
    const bool beats = time >= beat_at_;
    if (beats) {
        beat_at_ = time + hello_.heartbeat - std::min(time - beat_at_, hello_.heartbeat / 2);
    }
    due_ = beat_at_;
    for (std::size_t i = 0; i < lines_.size(); ++i) {
        Line& line = lines_[i];
        if (line.end && time >= line.end->monitor.deadline()) {
            follow(i);
        }
        for (auto& [route, connection] : line.connections) {
            tend(connection, time, stood_still);
            if (beats && connection.id != 0) {
                greet(connection);
            }
        }
        if (line.redial_at != never) {
            tend_dial(i, time, stood_still);
        }
        due_ = std::min({due_, line.redial_at, line.end ? line.end->monitor.deadline() : never});
    }
    return beats;
}

void Connections::tend(Connection& connection, Instant time, Duration stood_still) {
    const Duration limit = longest_silence(connection.hello.heartbeat);
    connection.heard_ = std::min(time, connection.heard_ + stood_still);
    if (time >= connection.heard_ + limit) {
        // On a slow link, its heartbeats may be queued behind a large message.
        connection.heard_ =
            std::max(connection.heard_, time - connection.stream_.quiet_for().value_or(limit));
    }
    if (time >= connection.heard_ + limit) {
        suspect(connection);
    } else {
        // We detect our own suspension only by waking late, so no sleep may be long.
        due_ = std::min({due_, connection.heard_ + limit, time + connection.hello.heartbeat / 2});
    }
}

void Connections::tend_dial(std::size_t index, Instant time, Duration stood_still) {
    Line& line = lines_[index];
    const Connection* connection = line.connections.empty() ? nullptr : &line.connections.begin()->second;
    const bool has_choice = failover_ && lines_.size() > first_dial_ + 1;
    if (connection != nullptr && connection->id != 0 && (!has_choice || connection->endpoints != 0)) {
        line.redial_at = time + wait_;
    } else if (time - stood_still >= line.redial_at) {
        redial(index);
    } else {
        line.redial_at += stood_still;
    }
}

}  // namespace weir::transport::protocol
