#include "drivers/udp/udp_socket.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/sock_diag.h>
#include <net/if.h>

#include <array>

#include "core/endpoint.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/units.h"
#include "core/text.h"

namespace weir::drivers {
namespace {

std::optional<SocketAddress> numeric_address(const std::string& host) {
    in6_addr bytes{};
    const bool numeric =
        ::inet_pton(AF_INET, host.c_str(), &bytes) == 1 || ::inet_pton(AF_INET6, host.c_str(), &bytes) == 1;
    return numeric ? std::optional(resolve({host})) : std::nullopt;
}

void join(int socket, const std::string& group, unsigned interface) {
    const SocketAddress address = resolve({group});
    const group_req request{interface, address.storage};
    const int level = address.family() == AF_INET6 ? IPPROTO_IPV6 : IPPROTO_IP;
    if (::setsockopt(socket, level, MCAST_JOIN_GROUP, &request, sizeof request) != 0 && errno != EADDRINUSE) {
        const char* cure = errno == ENODEV    ? ". No route leads to it: name the `interface`"
                           : errno == ENOBUFS ? ". Raise the sysctl net.ipv4.igmp_max_memberships"
                                              : "";
        throw Error(fmt::format("cannot join the multicast group {}: {}{}", group, errno_text(), cure));
    }
}

ByteCount granted_buffer(int socket) {
    int doubled = 0;
    socklen_t size = sizeof doubled;
    ::getsockopt(socket, SOL_SOCKET, SO_RCVBUF, &doubled, &size);
    return static_cast<ByteCount>(doubled) / 2;
}

[[noreturn]] void throw_cannot_listen(const Endpoint& listen) {
    const char* cure = errno == EADDRINUSE ? ". Stop the program that has the port (`ss -ulpn` shows it)"
                       : errno == EADDRNOTAVAIL
                           ? ". `listen` is an address of this host, not the board's; or use 0.0.0.0"
                       : errno == EACCES ? ". A port below 1024 needs CAP_NET_BIND_SERVICE"
                                         : "";
    throw Error(fmt::format("cannot listen on UDP {}: {}{}", listen.text(), errno_text(), cure));
}

}  // namespace

unsigned interface_index(const std::string& name) {
    unsigned index = ::if_nametoindex(name.c_str());
    in_addr wanted{};
    const bool is_address = ::inet_pton(AF_INET, name.c_str(), &wanted) == 1;
    std::string known;
    ifaddrs* all = nullptr;
    ::getifaddrs(&all);
    for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
        const int family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
        if (family == AF_PACKET) {
            known += fmt::format("{}{}", known.empty() ? "" : ", ", each->ifa_name);
        } else if (is_address && family == AF_INET &&
                   reinterpret_cast<const sockaddr_in*>(each->ifa_addr)->sin_addr.s_addr == wanted.s_addr) {
            index = ::if_nametoindex(each->ifa_name);
        }
    }
    ::freeifaddrs(all);
    if (index == 0) {
        throw Error(
            fmt::format("there is no network interface {}. This host has: {}", in_quotes(name), known));
    }
    return index;
}

ByteCount request_buffer(int socket, ByteCount wanted) {
    if (!set_socket_option(socket, SOL_SOCKET, SO_RCVBUFFORCE, static_cast<int>(wanted))) {
        set_socket_option(socket, SOL_SOCKET, SO_RCVBUF, static_cast<int>(wanted));
    }
    return granted_buffer(socket);
}

void UdpSocket::check(const Value& options) {
    const Endpoint listen = parse_endpoint(options["listen"]);
    const std::optional<SocketAddress> local = numeric_address(listen.host.empty() ? "0.0.0.0" : listen.host);
    for (const Value& group : options["multicast"].items()) {
        const std::optional<SocketAddress> address = numeric_address(group.as_text());
        if (!address || !address->is_multicast()) {
            group.fail(
                fmt::format("expected a multicast group such as 239.1.2.3, but found {}", group.describe()));
        }
        if (local && address->family() == AF_INET6 && local->family() != AF_INET6) {
            group.fail(fmt::format("an IPv6 group needs an IPv6 socket: listen on \"[::]:{}\"", listen.port));
        }
    }
}

UdpSocket::UdpSocket(const Value& options) {
    Endpoint listen = parse_endpoint(options["listen"]);
    SocketAddress address = resolve(listen);
    std::vector<std::string> groups;
    for (const Value& group : options["multicast"].items()) {
        groups.push_back(group.as_text());
    }
    unsigned interface = options["interface"].is_null() ? 0 : interface_index(options["interface"].as_text());
    if (address.is_multicast()) {
        groups.push_back(listen.host);
    } else if (!groups.empty() && !listen.host.empty() && listen.host != "0.0.0.0" && listen.host != "::") {
        // Bound to one of the host's own addresses, a socket would get nothing that is sent to a group.
        interface = interface != 0 || address.family() != AF_INET ? interface : interface_index(listen.host);
        address = resolve({address.family() == AF_INET6 ? "::" : "", listen.port});
    }

    fd_.reset(::socket(address.family(), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!fd_) {
        throw_errno("cannot make a UDP socket");
    }
    size_buffer(options["buffer"].as_size());
    set_socket_option(fd(), SOL_SOCKET, SO_RXQ_OVFL, 1);
    // Otherwise a wildcard bind also gets the groups that other programs have joined.
    set_socket_option(fd(), IPPROTO_IP, IP_MULTICAST_ALL, 0);
    set_socket_option(fd(), IPPROTO_IPV6, IPV6_MULTICAST_ALL, 0);
    // Listeners to a group each get a copy. On a unicast port a second one would steal the board's data.
    set_socket_option(fd(), SOL_SOCKET, SO_REUSEADDR, groups.empty() ? 0 : 1);
    if (interface != 0 &&
        !set_socket_option(fd(), SOL_SOCKET, SO_BINDTOIFINDEX, static_cast<int>(interface))) {
        throw_errno("cannot tie the socket to its interface");
    }
    if (::bind(fd(), address.get(), address.size) != 0) {
        throw_cannot_listen(listen);
    }
    for (const std::string& group : groups) {
        join(fd(), group, interface);
    }
    listen.port = local_port(fd());
    log_info("listening on UDP {}", listen.text());
}

UdpSocket::UdpSocket(Fd socket) : fd_(std::move(socket)), buffer_(granted_buffer(fd())) {}

std::uint64_t UdpSocket::discard_waiting() const {
    std::uint64_t count = 0;
    // The kernel charges more than this for each, so a board that keeps on sending cannot hold us here.
    constexpr ByteCount least_charge = 256;
    while (count < 2 * buffer_ / least_charge && ::recv(fd(), nullptr, 0, MSG_DONTWAIT) >= 0) {
        ++count;
    }
    return count;
}

void UdpSocket::size_buffer(ByteCount wanted) {
    buffer_ = request_buffer(fd(), wanted);
    if (buffer_ < wanted) {
        log_warning(
            "the socket buffer is capped at {}, not the {} asked for, so a burst may lose datagrams. "
            "To raise the cap: sysctl -w net.core.rmem_max={}",
            size_text(buffer_), size_text(wanted), wanted);
    }
}

std::uint32_t UdpSocket::drops() const {
    // Unlike SO_RXQ_OVFL this is live, and so also shows drops after the last datagram that was queued.
    std::array<std::uint32_t, SK_MEMINFO_VARS> memory{};
    socklen_t size = sizeof memory;
    ::getsockopt(fd(), SOL_SOCKET, SO_MEMINFO, memory.data(), &size);
    return memory[SK_MEMINFO_DROPS];
}

}  // namespace weir::drivers
