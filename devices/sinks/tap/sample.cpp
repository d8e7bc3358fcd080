#include "devices/sinks/tap/sample.h"

#include <fmt/core.h>

#include <array>
#include <zmq.hpp>

#include "core/checksums.h"
#include "core/error.h"
#include "core/source_counts.h"
#include "transport/channel/zeromq/addresses.h"
#include "transport/channel/zeromq/zap_authenticator.h"

namespace weir::devices {
namespace {

/// A garbled source field must not exhaust memory.
constexpr std::size_t most_turns = 4 * max_sources;
/// Keeps the slowest rate inside the clock's range.
constexpr double longest_pause_seconds = 1e9;

std::span<const format::NamedField> source_fields(const format::Format& format, ByteView frame) {
    return format.fields().first(frame.size() < format.header() ? 0 : format.source_names().size());
}

constexpr std::string_view scheme = "tcp://";
/// Messages that wait for one viewer.
constexpr int queue_length = 16;
constexpr int linger_milliseconds = 100;
/// A viewer sends nothing but subscriptions.
constexpr std::int64_t longest_subscription = 4 * kib;
constexpr std::int64_t longest_part = gib;

std::string url_of(const Endpoint& endpoint) {
    return std::string(scheme) + endpoint.text();
}

}  // namespace

Value decode_fields(const format::Format& format, ByteView frame) {
    Value fields = Value::map();
    if (frame.size() >= format.header()) {
        for (const auto& [name, field] : format.fields()) {
            fields.set(name, field.read(frame.data()));
        }
    }
    return fields;
}

std::string source_of(const format::Format& format, ByteView frame) {
    std::string label;
    for (const auto& [name, field] : source_fields(format, frame)) {
        label += fmt::format("{}{}={}", label.empty() ? "" : ",", name, field.read(frame.data()));
    }
    return label;
}

std::uint64_t source_key(std::uint64_t origin, const format::Format& format, ByteView frame) {
    for (const format::NamedField& part : source_fields(format, frame)) {
        origin = mix(origin, part.field.read(frame.data()));
    }
    return origin;
}

Sampler::Sampler(const Value& rate) {
    if (rate.as_text() != "max") {
        rate_ = rate.as_rate();
    }
}

bool Sampler::offer(std::uint64_t source) {
    if (chosen_ == source) {
        return true;
    }
    const auto known = turns_.find(source);
    const std::uint64_t turn = known == turns_.end() ? 0 : known->second;
    if (chosen_ && turn >= chosen_turn_) {
        return false;
    }
    chosen_ = source;
    chosen_turn_ = turn;
    return true;
}

void Sampler::sent(Instant time, ByteCount bytes) {
    if (turns_.size() == most_turns) {
        turns_.clear();
    }
    turns_[chosen_.value_or(0)] = ++turn_;
    chosen_.reset();
    if (rate_) {
        const auto cost =
            static_cast<double>(rate_->of == Rate::Of::bytes ? std::max<ByteCount>(bytes, 1) : 1);
        const std::chrono::duration<double> pause(std::min(cost / rate_->per_second, longest_pause_seconds));
        next_ = time + std::chrono::duration_cast<Duration>(pause);
    }
}

Endpoint parse_tap_address(const Value& address) {
    const std::string text = address.as_text();
    if (!text.starts_with(scheme) && text.find("://") != std::string::npos) {
        address.fail(
            fmt::format("a tap's address is like {}, not {}", usual_tap_address, address.describe()));
    }
    Value rest(text.substr(text.starts_with(scheme) ? scheme.size() : 0));
    rest.set_place(address.place());
    Endpoint endpoint = parse_endpoint(rest);
    if (endpoint.host.empty()) {
        endpoint.host = "127.0.0.1";
    }
    return endpoint;
}

TapSocket::TapSocket(int type, const Endpoint& endpoint)
    // ZeroMQ binds to no host name, and takes a name that it cannot find for one that may come later.
    : endpoint_{transport::zeromq::numeric_host(endpoint.host), endpoint.port}, socket_(*context_, type) {
    socket_.set(zmq::sockopt::ipv6, endpoint_.host.find(':') != std::string::npos);
    socket_.set(zmq::sockopt::linger, type == ZMQ_PUB ? linger_milliseconds : 0);
    if (type == ZMQ_PUB) {
        socket_.set(zmq::sockopt::sndhwm, queue_length);
    } else {
        socket_.set(zmq::sockopt::rcvhwm, queue_length);
        socket_.set(zmq::sockopt::subscribe, "");
    }
    socket_.set(zmq::sockopt::maxmsgsize, type == ZMQ_PUB ? longest_subscription : longest_part);
}

TapSocket TapSocket::publisher(const Endpoint& endpoint, AllowList allowed, Counter& refused) {
    TapSocket tap(ZMQ_PUB, endpoint);
    if (!is_loopback(tap.endpoint_.host)) {
        tap.socket_.set(zmq::sockopt::zap_domain,
                        tap.context_->authenticator().admit(std::move(allowed), &refused));
    }
    if (zmq_bind(tap.socket_.handle(), url_of(tap.endpoint_).c_str()) != 0) {
        const int code = errno;
        const char* cure = code == EADDRINUSE ? ". Give each tap an `address` of its own" : "";
        throw Error(fmt::format("cannot listen on {}: {}{}", url_of(endpoint), errno_text(code), cure));
    }
    tap.endpoint_.port = parse_tap_address(tap.socket_.get(zmq::sockopt::last_endpoint)).port;
    return tap;
}

TapSocket TapSocket::subscriber(const Endpoint& endpoint) {
    TapSocket tap(ZMQ_SUB, endpoint);
    if (zmq_connect(tap.socket_.handle(), url_of(tap.endpoint_).c_str()) != 0) {
        throw_errno("cannot subscribe to " + url_of(endpoint));
    }
    return tap;
}

void TapSocket::send(const TapMessage& message) {
    using transport::Part;
    const std::array parts{Part(text_bytes(message.topic)), Part(text_bytes(message.json)),
                           Part(message.frame)};
    if (const int code = socket_.send(parts); code != 0) {
        throw_errno("cannot publish a frame", code);
    }
}

bool TapSocket::receive(TapMessage& message) {
    int parts = 0;
    // A message arrives whole, so only its first part can be absent.
    for (zmq::message_t part; (parts == 0 || part.more()) && socket_.receive(part); ++parts) {
        if (parts < 2) {
            (parts == 0 ? message.topic : message.json) = part.to_string_view();
        } else {
            message.frame.assign(part.data<std::byte>(), part.data<std::byte>() + part.size());
        }
    }
    if (parts != 3) {
        message.json.clear();
    }
    return parts != 0;
}

}  // namespace weir::devices
