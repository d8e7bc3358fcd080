#include "node/control/control_socket.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "core/crc32c.h"
#include "core/error.h"

namespace weir {
namespace {

/// One more pushes the oldest out, so clients that say nothing keep nobody away.
constexpr std::size_t max_clients = 32;
constexpr std::size_t message_size = 32 * kib;
constexpr std::chrono::seconds patience = 10s;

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

bool is_trusted(const MessageSocket& socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    return ::getsockopt(socket.fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           (peer.uid == ::geteuid() || peer.uid == 0);
}

std::string read_answer(const MessageSocket& socket, const std::string& address) {
    Waiter waiter;
    const Waiter::Watch watch = waiter.watch(socket.fd());
    const Instant deadline = now() + patience;
    std::string text;
    MessageSocket::Message message;
    for (MessageSocket::Result result{};
         (result = socket.receive(message)) != MessageSocket::Result::closed;) {
        if (now() > deadline) {
            throw Error(fmt::format("the node at {} has not answered for {} s", address, patience.count()));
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

ControlServer::ControlServer(std::string address, Waiter& waiter, Handler handler)
    : address_(std::move(address)),
      waiter_(waiter),
      handler_(std::move(handler)),
      listener_(make_socket(SOCK_NONBLOCK)) {
    if (is_stale(address_)) {
        ::unlink(address_.c_str());
    }
    if (const int code = attach(::bind, listener_, address_); code != 0) {
        throw_errno("cannot listen on " + address_, code);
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

bool ControlServer::serve(Client& client) {
    if (client.answer.empty()) {
        MessageSocket::Message request;
        if (const auto result = client.socket.receive(request); result != MessageSocket::Result::done) {
            return result == MessageSocket::Result::again;
        }
        client.answer = answer(client, bytes_text(request.bytes));
        client.watch.set_events(POLLOUT);
    }
    while (client.sent < client.answer.size()) {
        const std::string_view part = std::string_view(client.answer).substr(client.sent, message_size);
        if (const auto result = client.socket.send(text_bytes(part)); result != MessageSocket::Result::done) {
            return result == MessageSocket::Result::again;
        }
        client.sent += part.size();
    }
    return false;
}

std::string ControlServer::answer(const Client& client, std::string_view request) const {
    Value reply;
    try {
        if (!is_trusted(client.socket)) {
            throw Error("the node takes commands only from its own user and root");
        }
        reply.set("result", handler_(parse_json(request)));
    } catch (const UsageError& error) {
        reply.set("usage", error.what());
    } catch (const Error& error) {
        reply.set("error", error.what());
    }
    return to_json(reply);
}

Value ask_node(const std::string& address, const Value& request, bool any_user) {
    Fd fd = make_socket(0);
    // It bounds connect(), which waits while the node's backlog is full.
    const timeval limit{.tv_sec = patience.count()};
    ::setsockopt(fd.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    if (const int code = attach(::connect, fd, address); code == ECONNREFUSED || code == ENOENT) {
        throw Error(fmt::format("no running node listens on {}", address));
    } else if (code != 0) {
        throw_errno("cannot connect to " + address, code);
    }
    const MessageSocket socket(std::move(fd));
    if (!any_user && !is_trusted(socket)) {
        throw Error(fmt::format("{} belongs to another user", address));
    }
    if (socket.send(text_bytes(to_json(request))) != MessageSocket::Result::done) {
        throw Error(fmt::format("the node at {} did not take the request", address));
    }
    const Value reply = parse_json(read_answer(socket, address));
    if (reply.has("usage")) {
        throw UsageError(reply["usage"].as_text());
    }
    if (reply.has("error")) {
        throw Error(reply["error"].as_text());
    }
    return reply["result"];
}

}  // namespace weir
