#include "transport/channel/shmem/rendezvous.h"

#include <net/if.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>

#include "core/checksums.h"
#include "core/endpoint.h"
#include "core/error.h"
#include "core/log.h"

namespace weir::transport::shmem {
namespace {

using Scheme = ChannelAddress::Scheme;

/// One spelling for all the ways to name a path, whether it exists or not.
std::string canonical_path(const std::string& path) {
    if (path.starts_with('@')) {
        return path;
    }
    std::error_code error;
    const auto whole = std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
    return error ? path : whole.string();
}

std::string place_of(const ChannelAddress& address) {
    if (address.scheme == Scheme::tcp) {
        return fmt::format("tcp/{}", address.port);
    }
    if (address.scheme == Scheme::ipc) {
        return "ipc/" + canonical_path(address.name);
    }
    // Containers that share a network can have the same process ids.
    static const WallTime first_use = wall_time();
    return fmt::format("inproc/{}.{:x}/{}", ::getpid(), first_use, address.name);
}

SocketAddress meeting_point(const ChannelAddress& address) {
    std::string name = fmt::format("weir/{}/{}", ::geteuid(), place_of(address));
    constexpr std::size_t room = sizeof(sockaddr_un::sun_path) - 1;
    if (name.size() > room) {
        std::uint64_t hash = 0;
        for (const char letter : name) {
            hash = mix(hash, static_cast<unsigned char>(letter));
        }
        name = fmt::format("{}#{:016x}", name.substr(0, room - 17), hash);
    }
    sockaddr_un local{.sun_family = AF_UNIX};
    name.copy(&local.sun_path[1], room);
    SocketAddress point{.size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size())};
    std::memcpy(&point.storage, &local, sizeof local);
    return point;
}

Fd make_socket() {
    return Fd(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

/// None if the address is in use.
Fd try_to_listen(const ChannelAddress& address) {
    const SocketAddress point = meeting_point(address);
    Fd socket = make_socket();
    if (socket && ::bind(socket.get(), point.get(), point.size) == 0 &&
        ::listen(socket.get(), SOMAXCONN) == 0) {
        return socket;
    }
    if (errno != EADDRINUSE) {
        throw_errno("cannot bind " + address.text());
    }
    return {};
}

Fd listen_in_range(ChannelAddress& address, const SocketConfig& config) {
    const unsigned ports = config.port_range_max - config.port_range_min + 1U;
    const std::uint64_t start = mix(wall_time(), static_cast<std::uint64_t>(::getpid())) % ports;
    for (unsigned i = 0; i < ports; ++i) {
        address.port = static_cast<std::uint16_t>(config.port_range_min + (start + i) % ports);
        if (Fd socket = try_to_listen(address)) {
            return socket;
        }
    }
    throw Error(fmt::format("cannot bind tcp://{}: every port from {} to {} is in use", address.name,
                            config.port_range_min, config.port_range_max));
}

bool is_this_host(const SocketAddress& host) {
    // The kernel lets a socket bind only to an address of its own.
    const Fd probe(::socket(host.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    return !host.is_multicast() &&
           (!probe || ::bind(probe.get(), host.get(), host.size) == 0 || errno != EADDRNOTAVAIL);
}

bool has_tcp_listener(const char* table, std::uint16_t port) {
    constexpr unsigned listening = 0x0a;
    std::ifstream file(table);
    for (std::string line; std::getline(file, line);) {
        unsigned local = 0;
        unsigned state = 0;
        if (std::sscanf(line.c_str(), "%*u: %*[0-9A-F]:%x %*s %x", &local, &state) == 2 && local == port &&
            state == listening) {
            return true;
        }
    }
    return false;
}

}  // namespace

Fd listen_at(ChannelAddress& address, const SocketConfig& config) {
    if (!is_reachable(address)) {
        throw Error(fmt::format("cannot bind {}: '{}' is neither an interface nor a known host",
                                address.text(), address.name));
    }
    const bool has_port = address.scheme == Scheme::tcp;
    if (has_port && address.port == 0) {
        return listen_in_range(address, config);
    }
    if (Fd socket = try_to_listen(address)) {
        return socket;
    }
    const std::string named = address.text();
    if (!has_port || !config.auto_bind) {
        throw_errno("cannot bind " + named, EADDRINUSE);
    }
    Fd socket = listen_in_range(address, config);
    log_warning("{}: {} is in use, so auto_bind took {}", config.name(), named, address.text());
    return socket;
}

bool is_reachable(const ChannelAddress& address) {
    if (address.scheme != Scheme::tcp || address.name == "*" || address.name == "localhost" ||
        ::if_nametoindex(address.name.c_str()) != 0) {
        return true;
    }
    SocketAddress host;
    try {
        host = resolve({address.name, 0});
    } catch (const Error&) {
        return false;
    }
    if (!is_this_host(host)) {
        throw Error(
            fmt::format("{} is not on this host, and shmem does not cross hosts: set `transport: zeromq`",
                        address.text()));
    }
    return true;
}

Fd dial(const ChannelAddress& address) {
    const SocketAddress point = meeting_point(address);
    Fd socket = make_socket();
    return socket && ::connect(socket.get(), point.get(), point.size) == 0 ? std::move(socket) : Fd();
}

bool has_foreign_listener(const ChannelAddress& address) {
    if (address.scheme == Scheme::tcp) {
        return has_tcp_listener("/proc/net/tcp", address.port) ||
               has_tcp_listener("/proc/net/tcp6", address.port);
    }
    struct stat file {};
    return address.scheme == Scheme::ipc && ::stat(address.name.c_str(), &file) == 0 &&
           S_ISSOCK(file.st_mode);
}

}  // namespace weir::transport::shmem
