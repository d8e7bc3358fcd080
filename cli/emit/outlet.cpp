#include "cli/emit/outlet.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/log.h"
#include "drivers/udp/udp_socket.h"

namespace weir::cli::emit {
namespace {

Fd make_socket(const SocketAddress& address, int type) {
    Fd socket(::socket(address.family(), type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!socket) {
        throw_errno("cannot make a socket");
    }
    return socket;
}

/// The socket is not connected, so that like a board it goes on whether or not anybody listens.
class UdpOutlet final : public Outlet {
public:
    UdpOutlet(const Endpoint& to, const MulticastRoute& route, InterruptibleWait& wait)
        : to_(to), address_(resolve(to)), socket_(make_socket(address_, SOCK_DGRAM)), wait_(wait) {
        set_socket_option(socket_.get(), SOL_SOCKET, SO_BROADCAST, 1);
        if (address_.is_multicast()) {
            set_route(route);
        } else if (!route.interface.empty()) {
            throw UsageError("--interface goes with a multicast group, and " + to.text() + " is none");
        }
    }

    std::size_t datagram_limit() const override { return address_.family() == AF_INET6 ? 65527 : 65507; }

    std::size_t send(ByteView data, std::span<const std::size_t> ends) override {
        std::size_t sent = 0;
        while (sent < ends.size()) {
            const std::size_t count = std::min(messages_.size(), ends.size() - sent);
            for (std::size_t index = 0; index < count; ++index) {
                const std::size_t start = sent + index == 0 ? 0 : ends[sent + index - 1];
                parts_[index] = {const_cast<std::byte*>(data.data()) + start, ends[sent + index] - start};
                messages_[index].msg_hdr = {&address_.storage, address_.size, &parts_[index], 1};
            }
            const int result = ::sendmmsg(socket_.get(), messages_.data(), static_cast<unsigned>(count), 0);
            if (result > 0) {
                sent += static_cast<std::size_t>(result);
            } else if (errno != EAGAIN && errno != ENOBUFS && errno != EINTR) {
                const bool unrouted = errno == ENETUNREACH && address_.is_multicast();
                throw Error(fmt::format("cannot send to {}: {}{}", to_.text(), errno_text(),
                                        unrouted ? ". Say with --interface which way to go" : ""));
            } else if (!wait_.wait_for(socket_.get(), POLLOUT)) {
                break;
            }
        }
        return sent;
    }

private:
    void set_route(const MulticastRoute& route) {
        const int fd = socket_.get();
        const int index =
            route.interface.empty() ? 0 : static_cast<int>(drivers::interface_index(route.interface));
        const ip_mreqn request{.imr_ifindex = index};
        const bool done =
            address_.family() == AF_INET6
                ? set_socket_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, route.ttl) &&
                      set_socket_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF, index)
                : set_socket_option(fd, IPPROTO_IP, IP_MULTICAST_TTL, route.ttl) &&
                      ::setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &request, sizeof request) == 0;
        if (!done) {
            throw_errno("cannot set the way to the group " + to_.text());
        }
    }

    Endpoint to_;
    SocketAddress address_;
    Fd socket_;
    InterruptibleWait& wait_;
    std::array<mmsghdr, 64> messages_{};
    std::array<iovec, 64> parts_{};
};

class TcpOutlet final : public Outlet {
public:
    TcpOutlet(Endpoint listen, InterruptibleWait& wait) : listen_(std::move(listen)), wait_(wait) {
        const SocketAddress address = resolve(listen_);
        server_ = make_socket(address, SOCK_STREAM);
        set_socket_option(server_.get(), SOL_SOCKET, SO_REUSEADDR, 1);
        if (::bind(server_.get(), address.get(), address.size) != 0 || ::listen(server_.get(), 1) != 0) {
            const char* cure = errno == EADDRNOTAVAIL
                                   ? ". A board is the server, so name an address of this host"
                               : errno == EACCES ? ". A port below 1024 needs CAP_NET_BIND_SERVICE"
                                                 : "";
            throw Error(fmt::format("cannot listen on TCP {}: {}{}", listen_.text(), errno_text(), cure));
        }
        listen_.port = local_port(server_.get());
    }

    ~TcpOutlet() override { disconnect(); }

    std::size_t datagram_limit() const override { return 0; }
    std::uint64_t connections() const override { return connections_; }

    void wait_for_peer() override {
        if (client_ || wait_.stopped()) {
            return;
        }
        log_info("waiting for a client on TCP {}", listen_.text());
        while (!client_ && wait_.wait_for(server_.get(), POLLIN)) {
            client_.reset(::accept4(server_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
            if (!client_ && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
                throw_errno("cannot accept a client");
            }
        }
        if (client_) {
            ++connections_;
            header_left_ = header_;
            set_socket_option(client_.get(), IPPROTO_TCP, TCP_NODELAY, 1);
        }
    }

    std::size_t send(ByteView data, std::span<const std::size_t> ends) override {
        std::size_t sent = 0;
        const auto whole_units = [&] {
            return static_cast<std::size_t>(std::ranges::upper_bound(ends, sent) - ends.begin());
        };
        for (wait_for_peer(); client_ && sent < data.size(); wait_for_peer()) {
            const ByteView next = header_left_.empty() ? data.subspan(sent) : header_left_;
            const ssize_t result = ::send(client_.get(), next.data(), next.size(), MSG_NOSIGNAL);
            if (result >= 0 && !header_left_.empty()) {
                header_left_ = header_left_.subspan(static_cast<std::size_t>(result));
            } else if (result >= 0) {
                sent += static_cast<std::size_t>(result);
            } else if (errno != EAGAIN && errno != EINTR) {
                log_warning("lost the client: {}", errno_text());
                client_.reset();
                // The next client's stream starts with a whole frame.
                sent = whole_units() == 0 ? 0 : ends[whole_units() - 1];
            } else if (!wait_.wait_for(client_.get(), POLLOUT)) {
                break;
            }
        }
        return whole_units();
    }

    void set_header(ByteView header) override {
        header_.assign(header.begin(), header.end());
        header_left_ = {};
    }

    void disconnect() override {
        if (client_) {
            // With input unread, closing would reset the connection and lose what is still on its way.
            ::recv(client_.get(), nullptr, gib, MSG_TRUNC);
            client_.reset();
        }
    }

private:
    Endpoint listen_;
    InterruptibleWait& wait_;
    Fd server_;
    Fd client_;
    std::vector<std::byte> header_;
    /// What the present client has not got of it yet.
    ByteView header_left_;
    std::uint64_t connections_ = 0;
};

}  // namespace

std::unique_ptr<Outlet> open_udp_outlet(const Endpoint& to, const MulticastRoute& route,
                                        InterruptibleWait& wait) {
    return std::make_unique<UdpOutlet>(to, route, wait);
}

std::unique_ptr<Outlet> open_tcp_outlet(const Endpoint& listen, InterruptibleWait& wait) {
    return std::make_unique<TcpOutlet>(listen, wait);
}

}  // namespace weir::cli::emit
