#include "devices/sinks/tap/tap_socket.h"

#include <fmt/core.h>
#include <zmq.h>

#include "core/error.h"
#include "devices/sinks/tap/sample.h"
#include "transport/channel/zeromq/addresses.h"
#include "transport/channel/zeromq/zap_authenticator.h"

namespace weir::devices {
namespace {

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
    socket_.set(ZMQ_IPV6, endpoint_.host.find(':') != std::string::npos ? 1 : 0);
    socket_.set(ZMQ_LINGER, type == ZMQ_PUB ? linger_milliseconds : 0);
    socket_.set(type == ZMQ_PUB ? ZMQ_SNDHWM : ZMQ_RCVHWM, queue_length);
    socket_.set_wide(ZMQ_MAXMSGSIZE, type == ZMQ_PUB ? longest_subscription : longest_part);
}

TapSocket TapSocket::publisher(const Endpoint& endpoint, AllowList allowed, Counter& refused) {
    TapSocket tap(ZMQ_PUB, endpoint);
    if (!is_loopback(tap.endpoint_.host)) {
        tap.socket_.set_text(ZMQ_ZAP_DOMAIN, tap.context_->gate().admit(std::move(allowed), &refused));
    }
    if (zmq_bind(tap.socket_.get(), url_of(tap.endpoint_).c_str()) != 0) {
        const int code = errno;
        const char* cure = code == EADDRINUSE ? ". Give each tap an `address` of its own" : "";
        throw Error(fmt::format("cannot listen on {}: {}{}", url_of(endpoint), errno_text(code), cure));
    }
    tap.endpoint_.port = parse_tap_address(tap.socket_.text(ZMQ_LAST_ENDPOINT)).port;
    return tap;
}

TapSocket TapSocket::subscriber(const Endpoint& endpoint) {
    TapSocket tap(ZMQ_SUB, endpoint);
    if (zmq_setsockopt(tap.socket_.get(), ZMQ_SUBSCRIBE, "", 0) != 0 ||
        zmq_connect(tap.socket_.get(), url_of(tap.endpoint_).c_str()) != 0) {
        throw_errno("cannot subscribe to " + url_of(endpoint));
    }
    return tap;
}

void TapSocket::send(const TapMessage& message) {
    const auto send_part = [this](ByteView part, int flags) {
        while (zmq_send(socket_.get(), part.data(), part.size(), flags | ZMQ_DONTWAIT) < 0) {
            if (errno != EINTR) {
                throw_errno("cannot publish a frame");
            }
        }
    };
    send_part(text_bytes(message.topic), ZMQ_SNDMORE);
    send_part(text_bytes(message.json), ZMQ_SNDMORE);
    send_part(message.frame, 0);
}

bool TapSocket::receive(TapMessage& message) {
    zmq_msg_t part;
    zmq_msg_init(&part);
    const std::unique_ptr<zmq_msg_t, int (*)(zmq_msg_t*)> owner(&part, zmq_msg_close);
    int parts = 0;
    // A message arrives whole, so only its first part can be absent.
    for (bool more = true; more && zmq_msg_recv(&part, socket_.get(), ZMQ_DONTWAIT) >= 0; ++parts) {
        const ByteView bytes(static_cast<const std::byte*>(zmq_msg_data(&part)), zmq_msg_size(&part));
        if (parts < 2) {
            (parts == 0 ? message.topic : message.json) = bytes_text(bytes);
        } else {
            message.frame.assign(bytes.begin(), bytes.end());
        }
        more = zmq_msg_more(&part) != 0;
    }
    if (parts != 3) {
        message.json.clear();
    }
    return parts != 0;
}

}  // namespace weir::devices
