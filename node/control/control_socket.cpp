#include "node/control/control_socket.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "core/checksums.h"
#include "core/error.h"
#include "transport/channel/zeromq/monitor.h"
#include "transport/channel/zeromq/zap_authenticator.h"

namespace weir::node {
namespace {

/// One more pushes the oldest out, so clients that say nothing keep nobody away.
constexpr std::size_t max_clients = 32;
constexpr std::size_t message_size = 32 * kib;

using Attach = int (*)(int, const sockaddr*, socklen_t);

Fd make_socket(int flags) {
    Fd socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0));
    if (!socket) {
        throw_errno("cannot make a socket");
    }
    return socket;
}

/// Binds or connects, and returns 0 or the errno.
int attach(Attach call, const Fd& socket, const std::string& address) {
    sockaddr_un name{.sun_family = AF_UNIX};
    if (address.size() >= sizeof name.sun_path) {
        return ENAMETOOLONG;
    }
    address.copy(name.sun_path, address.size());
    if (address.starts_with('@')) {
        name.sun_path[0] = '\0';
    }
    const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + address.size());
    return call(socket.get(), reinterpret_cast<const sockaddr*>(&name), size) == 0 ? 0 : errno;
}

/// Whether it is the file of a socket whose process has gone.
bool is_stale(const std::string& address) {
    struct stat file {};
    return !address.starts_with('@') && ::lstat(address.c_str(), &file) == 0 && S_ISSOCK(file.st_mode) &&
           attach(::connect, make_socket(SOCK_NONBLOCK), address) == ECONNREFUSED;
}

ucred peer_of(const MessageSocket& socket) {
    ucred peer{.uid = static_cast<uid_t>(-1), .gid = static_cast<gid_t>(-1)};
    socklen_t size = sizeof peer;
    ::getsockopt(socket.fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return peer;
}

std::string read_answer(const MessageSocket& socket, const std::string& address) {
    Waiter waiter;
    const Waiter::Watch watch = waiter.watch(socket.fd());
    const Instant deadline = now() + control_patience;
    std::string text;
    MessageSocket::Message message;
    for (MessageSocket::Result result{};
         (result = socket.receive(message)) != MessageSocket::Result::closed;) {
        if (now() > deadline) {
            throw Error(
                fmt::format("the node at {} has not answered for {} s", address, control_patience.count()));
        }
        if (result == MessageSocket::Result::done) {
            text += bytes_text(message.bytes);
        } else {
            waiter.wait(deadline);
        }
    }
    if (text.empty()) {
        throw Error(fmt::format("the node at {} hung up without an answer", address));
    }
    return text;
}

}  // namespace

std::string default_control_address(std::string_view node) {
    constexpr std::size_t room = 80;
    return fmt::format("@weir/{}/{}{}", ::geteuid(), node.substr(0, room),
                       node.size() > room ? fmt::format("/{:08x}", crc32c(text_bytes(node))) : "");
}

ControlServer::ControlServer(std::string address, std::optional<gid_t> group, Waiter& waiter,
                             ControlHandler handler)
    : address_(std::move(address)),
      group_(group),
      waiter_(waiter),
      handler_(std::move(handler)),
      listener_(make_socket(SOCK_NONBLOCK)) {
    if (is_stale(address_)) {
        ::unlink(address_.c_str());
    }
    if (const int code = attach(::bind, listener_, address_); code != 0) {
        throw_errno("cannot listen on " + address_, code);
    }
    if (group_ && !address_.starts_with('@')) {
        // Each peer is checked anyway, and the node's user need not be in the group to give the file to it.
        ::chmod(address_.c_str(), 0666);
    }
    if (::listen(listener_.get(), max_clients) != 0) {
        throw_errno("cannot listen on " + address_);
    }
    watch_ = waiter_.watch(listener_.get(), [this] { accept(); });
}

ControlServer::~ControlServer() {
    if (!address_.starts_with('@')) {
        ::unlink(address_.c_str());
    }
}

void ControlServer::accept() {
    Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) {
        watch_.set_events(0);
        return;
    }
    if (clients_.size() == max_clients) {
        clients_.pop_front();
    }
    const auto client = clients_.insert(clients_.end(), Client{MessageSocket(std::move(socket))});
    client->watch = waiter_.watch(client->socket.fd(), [this, client] {
        if (!serve(*client)) {
            clients_.erase(client);
        }
    });
}

void ControlServer::resume() {
    watch_.set_events(POLLIN);
    clients_.remove_if([this](Client& client) { return client.request && !serve(client); });
}

bool ControlServer::has_waiting() const {
    return std::ranges::any_of(clients_, [](const Client& client) { return client.request.has_value(); });
}

bool ControlServer::is_sending() const {
    return std::ranges::any_of(clients_, [](const Client& client) { return now() < client.served + 500ms; });
}

bool ControlServer::serve(Client& client) {
    if (client.answer.empty() && !client.request) {
        MessageSocket::Message message;
        if (const auto result = client.socket.receive(message); result != MessageSocket::Result::done) {
            return result == MessageSocket::Result::again;
        }
        const ControlHandler refuse = [this](const Value&) -> ControlAnswer {
            throw Error(std::string("the node takes commands only from its own user and root") +
                        (group_ ? ", and from the members of its control.group" : ""));
        };
        client.request.emplace(is_trusted(client.socket) ? handler_ : refuse, bytes_text(message.bytes));
        client.watch.set_events(0);
    }
    if (client.request) {
        client.answer = client.request->reply().value_or("");
        if (client.answer.empty()) {
            return true;
        }
        client.request.reset();
        client.watch.set_events(POLLOUT);
    }
    client.served = now();
    while (client.sent < client.answer.size()) {
        const std::string_view part = std::string_view(client.answer).substr(client.sent, message_size);
        if (const auto result = client.socket.send(text_bytes(part)); result != MessageSocket::Result::done) {
            return result == MessageSocket::Result::again;
        }
        client.sent += part.size();
    }
    return false;
}

bool ControlServer::is_trusted(const MessageSocket& socket) const {
    const ucred peer = peer_of(socket);
    if (peer.uid == ::geteuid() || peer.uid == 0 || peer.gid == group_) {
        return true;
    }
    std::vector<gid_t> groups(group_ ? NGROUPS_MAX : 0);
    auto size = static_cast<socklen_t>(groups.size() * sizeof(gid_t));
    return group_ && ::getsockopt(socket.fd(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) == 0 &&
           std::ranges::count(std::span(groups).first(size / sizeof(gid_t)), *group_) != 0;
}

std::string exchange_locally(const std::string& address, const std::string& request) {
    if (request.size() > MessageSocket::max_bytes) {
        throw UsageError("the comment and the tags are too long: a request holds 96 KiB");
    }
    Fd fd = make_socket(0);
    // It bounds connect(), which waits while the node's backlog is full.
    const timeval limit{.tv_sec = control_patience.count()};
    ::setsockopt(fd.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    if (const int code = attach(::connect, fd, address); code == ECONNREFUSED || code == ENOENT) {
        throw Error(fmt::format("no running node listens on {}", address));
    } else if (code != 0) {
        throw_errno("cannot connect to " + address, code);
    }
    const MessageSocket socket(std::move(fd));
    // Anybody can take a name in the abstract namespace.
    if (address.starts_with("@weir/") &&
        !address.starts_with(fmt::format("@weir/{}/", peer_of(socket).uid))) {
        throw Error(fmt::format("{} belongs to another user", address));
    }
    if (socket.send(text_bytes(request)) != MessageSocket::Result::done) {
        throw Error(fmt::format("the node at {} did not take the request", address));
    }
    return read_answer(socket, address);
}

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
    // A receive that finds nothing comes last, since a send may clear the descriptor's readiness.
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
        monitor.poll([&fault](Event event, std::string_view) {
            fault = fault || event == Event::joined || event == Event::retrying ? fault : event;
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
