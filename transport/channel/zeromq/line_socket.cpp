#include "transport/channel/zeromq/line_socket.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>

#include "core/options/units.h"
#include "transport/channel/zeromq/zap_authenticator.h"

namespace weir::transport::zeromq {
namespace {

constexpr int first_retry_milliseconds = 40;
constexpr int longest_retry_milliseconds = 250;
constexpr int listen_backlog = 1024;

int linger_of(const SocketConfig& config) {
    if (!can_send(config.type)) {
        return 0;
    }
    if (!config.linger) {
        return -1;
    }
    const auto time = std::chrono::ceil<std::chrono::milliseconds>(*config.linger);
    return static_cast<int>(std::min<std::int64_t>(time.count(), INT_MAX));
}

/// Whether unsent messages can be counted. Over inproc they cannot: libzmq holds a message for as long as its
/// receiver does.
bool counts_its_queue(const SocketConfig& config) {
    using enum SocketType;
    return (config.type == push || config.type == pair || config.type == dealer) && config.linger &&
           std::ranges::count(config.addresses, ChannelAddress::Scheme::inproc, &ChannelAddress::scheme) == 0;
}

}  // namespace

LineSocket::LineSocket(const ZmqContext& zmq, const SocketContext& context, int type)
    : context_(context),
      config_(context.config),
      counters_(context.counters),
      queued_(counts_its_queue(config_) ? std::make_shared<QueuedCount::element_type>() : nullptr) {
    if (std::ranges::any_of(config_.addresses, &ChannelAddress::binds)) {
        add_line(zmq, type);
    }
    for (const ChannelAddress& address : config_.addresses) {
        if (!address.binds) {
            add_line(zmq, type).dial.emplace(address);
        }
    }
}

LineSocket::~LineSocket() {
    // The owner has already lingered for these messages, so they count as lost.
    const std::uint64_t unsent = queued_ ? queued_->load() : 0;
    counters_.peer_gone.add(unsent);
    for (const auto& line : lines_) {
        // Subscriptions wait in the queue of an xsub that has no peer, and are not worth waiting for.
        const bool gives_up = unsent != 0 || (config_.type == SocketType::xsub && line->peers == 0);
        const int linger = gives_up ? 0 : linger_of(config_);
        zmq_setsockopt(line->socket.handle(), ZMQ_LINGER, &linger, sizeof linger);
    }
    counters_.peers.set(0);
}

ZmqLine& LineSocket::add_line(const ZmqContext& zmq, int type) {
    ZmqLine& line = *lines_.emplace_back(std::make_unique<ZmqLine>(zmq, type));
    line.socket.set(zmq::sockopt::reconnect_ivl, first_retry_milliseconds);
    line.socket.set(zmq::sockopt::reconnect_ivl_max, longest_retry_milliseconds);
    line.socket.set(zmq::sockopt::backlog, listen_backlog);
    set_kernel_buffers(line.socket, config_);
    watched_.add(line.socket.fd());
    watched_.add(line.monitor.fd());
    return line;
}

void LineSocket::secure_lines(const ZmqContext& zmq) {
    check_addresses(zmq, lines_.front()->socket, config_);
    const std::optional<CurveKeys> keys = read_curve_keys(config_);
    if (!keys) {
        return;
    }
    auto line = lines_.begin();
    if (!(*line)->dial) {
        encrypt(zmq, (*line++)->socket, *keys, SIZE_MAX);
    }
    for (std::size_t place = 0; place < config_.addresses.size(); ++place) {
        if (!config_.addresses[place].binds) {
            encrypt(zmq, (*line++)->socket, *keys, place);
        }
    }
}

void LineSocket::bind() {
    std::string in_use;
    for (const ChannelAddress& address : config_.addresses) {
        in_use += in_use.empty() ? "" : ",";
        in_use += address.binds
                      ? bindings_.emplace_back(lines_.front()->socket, address, config_).address().text()
                      : address.text();
    }
    counters_.address.set(in_use);
}

bool LineSocket::connect() {
    bool all = true;
    for (const auto& line : lines_) {
        all = (!line->dial || line->dial->start(line->socket)) && all;
    }
    return all;
}

void LineSocket::redial(ZmqLine& line) {
    line.redial_at = never;
    line.monitor.forget();
    line.dial->restart(line.socket);
}

bool LineSocket::prepare_to_sleep(Readiness wanted) {
    const Readiness found = poll();
    return !(wanted.readable && found.readable) && !(wanted.writable && found.writable);
}

Instant LineSocket::deadline() const {
    Instant first = never;
    for (const auto& line : lines_) {
        first = std::min({first, line->redial_at, line->monitor.deadline()});
    }
    return first;
}

void LineSocket::count_join(ZmqLine& line, std::string_view peer) {
    ++line.peers;
    counters_.peers.add();
    context_.tell(SocketEvent::Kind::connect, peer);
}

void LineSocket::count_leave(ZmqLine& line, std::string_view peer) {
    line.desertions += --line.peers == 0 ? 1 : 0;
    counters_.peers.set(counters_.peers.get() - 1);
    context_.tell(SocketEvent::Kind::disconnect, peer);
}

void LineSocket::count_oversized(std::string_view peer) {
    counters_.oversized.add();
    context_.tell(SocketEvent::Kind::error, peer,
                  fmt::format("dropped a message: it is larger than max_message_size, {}",
                              size_text(config_.max_message_size)));
}

void LineSocket::note_queue(bool& was_full, bool full, std::string_view peer) const {
    if (!std::exchange(was_full, full) && full) {
        context_.tell(SocketEvent::Kind::congestion, peer);
    }
}

}  // namespace weir::transport::zeromq
