#pragma once

#include <sys/socket.h>

#include <array>
#include <optional>
#include <string>

#include "core/bytes.h"
#include "core/options/value.h"

struct sockaddr;

namespace weir {

/// An IPv6 address, or an IPv4 address mapped into one. All zero means none. This layout is stored.
struct IpAddress {
    /// The 16 bytes as they are on the wire.
    std::array<std::uint64_t, 2> words{};

    static IpAddress v4(const std::byte* bytes) {
        return {{0, std::uint64_t{load<std::uint32_t>(bytes)} << 32U | 0xffff0000U}};
    }
    static IpAddress v6(const std::byte* bytes) { return {load<std::array<std::uint64_t, 2>>(bytes)}; }
    /// Returns an empty address unless the family is AF_INET or AF_INET6.
    static IpAddress of(const sockaddr& address);

    bool empty() const { return (words[0] | words[1]) == 0; }
    bool operator==(const IpAddress& other) const {
        return words[0] == other.words[0] && words[1] == other.words[1];
    }

    /// "10.0.0.2" or "fd00::2".
    std::string text() const;
};
static_assert(sizeof(IpAddress) == 16);

/// A host and a port, as a user names them.
struct Endpoint {
    /// A name or an address, without brackets. Empty if the user gave only a port.
    std::string host;
    std::uint16_t port = 0;

    /// "host:port", or "[::1]:port".
    std::string text() const;
};

/// Parses `host:port`, `[v6]:port`, `:port` or a bare port. With `usual_port` it also accepts a bare host.
/// The host `*` means 0.0.0.0. Throws UsageError, to which `hint` adds the other values that the key accepts.
Endpoint parse_endpoint(const Value& value, std::optional<std::uint16_t> usual_port = {},
                        std::string_view hint = "");

/// An IPv4 or IPv6 address with its port.
struct SocketAddress {
    sockaddr_storage storage{};
    socklen_t size = 0;

    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
    int family() const { return storage.ss_family; }
    bool is_multicast() const;
};

/// Resolves the host, which may block. IPv4 is preferred, and an empty host means 0.0.0.0. Throws Error.
SocketAddress resolve(const Endpoint& endpoint);

/// The port that a socket is bound to.
std::uint16_t local_port(int socket);

/// Sets an int option, and returns whether that worked.
bool set_socket_option(int socket, int level, int name, int value);

}  // namespace weir
