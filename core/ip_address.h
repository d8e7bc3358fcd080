#pragma once

#include <array>
#include <string>

#include "core/bytes.h"

struct sockaddr;

namespace weir {

/// An IPv6 address, or an IPv4 address mapped into one. All zero means none. This layout is stored.
struct IpAddress {
    /// The 16 bytes as they are on the wire.
    std::array<std::uint64_t, 2> words{};

    /// From the 4 bytes of an IPv4 address.
    static IpAddress v4(const std::byte* bytes) {
        return {{0, std::uint64_t{load<std::uint32_t>(bytes)} << 32U | 0xffff0000U}};
    }
    /// From the 16 bytes of an IPv6 address.
    static IpAddress v6(const std::byte* bytes) { return {load<std::array<std::uint64_t, 2>>(bytes)}; }
    /// None unless the socket address is of AF_INET or AF_INET6.
    static IpAddress of(const sockaddr& address);

    bool empty() const { return (words[0] | words[1]) == 0; }
    bool operator==(const IpAddress& other) const {
        return words[0] == other.words[0] && words[1] == other.words[1];
    }

    /// "10.0.0.2" or "fd00::2".
    std::string text() const;
};
static_assert(sizeof(IpAddress) == 16);

}  // namespace weir
