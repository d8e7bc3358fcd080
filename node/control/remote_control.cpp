#include "node/control/remote_control.h"

#include <fmt/core.h>

#include <array>

#include "core/error.h"
#include "transport/channel/zeromq/monitor.h"
#include "transport/channel/zeromq/zap_authenticator.h"

namespace weir::node {
namespace {

constexpr std::size_t most_clients = 64;
constexpr std::int64_t longest_request = 96 * kib;
/// Lets the last replies out when the node exits.
constexpr int linger_milliseconds = 500;

/// The last part of the next message, and in `first` its first. Nothing if none has come.
std::optional<std::string> receive_message(transport::zeromq::ZmqHandle& socket, std::string& first) {
    zmq::message_t frame;
    if (!socket.receive(frame)) {
        return std::nullopt;
    }
    first = frame.to_string_view();
    while (frame.more() && socket.receive(frame)) {
    }
    return frame.to_string();
}

}  // namespace

RemoteControl::RemoteControl(const transport::SocketConfig& config, Waiter& waiter, ControlHandler handler)
    : handler_(std::move(handler)) {
    socket_.set(zmq::sockopt::linger, linger_milliseconds);
    socket_.set(zmq::sockopt::maxmsgsize, longest_request);
    transport::zeromq::encrypt(zmq_, socket_, transport::zeromq::read_curve_keys(config).value(), SIZE_MAX);
    binding_.emplace(socket_, config.addresses.front(), config);
    watch_ = waiter.watch(socket_.fd());
}

bool RemoteControl::receive() {
    std::string route;
    const std::optional<std::string> text = receive_message(socket_, route);
    if (text) {
        if (clients_.size() == most_clients) {
            clients_.pop_front();
        }
        clients_.push_back({route, OpenRequest(handler_, *text)});
    }
    return text.has_value();
}

void RemoteControl::serve() {
    // A receive that finds nothing comes last, since a send may swallow the descriptor's news.
    do {
        clients_.remove_if([this](Client& client) {
            const std::optional<std::string> reply = client.request.reply();
            if (reply) {
                socket_.send(std::array{transport::Part(text_bytes(client.route)), transport::Part(),
                                        transport::Part(text_bytes(*reply))});
            }
            return reply.has_value();
        });
    } while (receive());
}

std::string exchange_remotely(const transport::SocketConfig& config, const std::string& request) {
    using Event = transport::zeromq::ZmqMonitor::Event;
    const transport::zeromq::ZmqContext zmq;
    transport::zeromq::ZmqHandle socket(zmq, ZMQ_DEALER);
    transport::zeromq::ZmqMonitor monitor(zmq, socket);
    transport::zeromq::encrypt(zmq, socket, transport::zeromq::read_curve_keys(config).value(), 0);
    transport::zeromq::ZmqDial dial(config.addresses.front());
    const std::string address = config.addresses.front().text();

    Waiter waiter;
    const std::array watches{waiter.watch(socket.fd()), waiter.watch(monitor.fd())};
    std::optional<Event> fault;
    bool sent = false;
    for (const Instant end = now() + control_patience; now() < end; waiter.wait(now() + 20ms)) {
        sent =
            sent || (dial.start(socket) &&
                     socket.send(std::array{transport::Part(), transport::Part(text_bytes(request))}) == 0);
        monitor.poll([&fault](Event news, std::string_view) {
            fault = fault || news == Event::joined || news == Event::retrying ? fault : news;
        });
        std::string delimiter;
        if (std::optional<std::string> reply = receive_message(socket, delimiter)) {
            return std::move(*reply);
        }
        if (fault) {
            throw Error(fault == Event::refused
                            ? fmt::format("{} refuses: it has another key, or does not allow ours", address)
                            : fmt::format("the node at {} hung up without an answer", address));
        }
    }
    throw Error(fmt::format("no node at {} has answered in {} s", address, control_patience.count()));
}

}  // namespace weir::node
