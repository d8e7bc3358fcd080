#pragma once

#include <array>
#include <optional>

#include "core/bytes.h"

namespace weir::format {

/// The header that precedes a packet's IP header.
enum class LinkLayer : std::uint8_t {
    /// With any number of VLAN tags.
    ethernet,
    /// Linux's headers for a capture on `any`.
    cooked,
    cooked_v2,
    /// The four-byte address family of BSD and Windows loopback devices.
    loopback,
    /// No link header.
    ip,
};

inline constexpr std::uint8_t udp_protocol = 17;

/// What the fragments of one datagram have in common.
struct FragmentKey {
    /// Source, then destination.
    std::array<std::byte, 32> addresses{};
    std::uint32_t id = 0;
    std::uint8_t version = 0;

    bool operator==(const FragmentKey&) const = default;
};

/// The payload of an IPv4 or IPv6 packet.
struct IpPacket {
    /// As much of the payload as was captured, without the link's padding.
    ByteView data;
    /// The payload's length on the wire.
    std::size_t length = 0;
    std::uint8_t protocol = 0;

    /// A fragment's offset in its datagram, and whether more fragments follow.
    std::size_t offset = 0;
    bool more = false;
    FragmentKey key;

    bool is_fragment() const { return more || offset != 0; }
};

inline std::uint16_t load_big16(const std::byte* from) {
    return __builtin_bswap16(load<std::uint16_t>(from));
}

/// 802.1Q, 802.1ad, and the outer tag of switches older than that.
inline bool is_vlan_type(std::uint16_t type) {
    return type == 0x8100 || type == 0x88a8 || type == 0x9100;
}

struct PlainDatagram {
    /// The sender's IPv4 address starts this many bytes before the payload.
    static constexpr std::size_t sender_before = 16;

    ByteView payload;
    std::array<std::uint8_t, 4> destination;
    std::uint16_t port;
};

/// The fast path for most boards: an unfragmented UDP datagram in IPv4 on Ethernet, with no tag or option.
inline std::optional<PlainDatagram> read_plain_datagram(ByteView frame) {
    constexpr std::size_t ip = 14;
    constexpr std::size_t udp = ip + 20;
    constexpr std::size_t payload = udp + 8;
    if (frame.size() <= payload) {
        return std::nullopt;
    }
    const std::byte* const at = frame.data();
    const std::size_t length = load_big16(at + udp + 4);
    const bool is_plain = load_big16(at + ip - 2) == 0x0800 && at[ip] == std::byte{0x45} &&
                          (load_big16(at + ip + 6) & 0x3fffU) == 0 && at[ip + 9] == std::byte{udp_protocol} &&
                          load_big16(at + ip + 2) == length + (udp - ip) && udp + length > payload &&
                          udp + length <= frame.size();
    if (!is_plain) {
        return std::nullopt;
    }
    return PlainDatagram{{at + payload, at + udp + length},
                         load<std::array<std::uint8_t, 4>>(at + ip + 16),
                         load_big16(at + udp + 2)};
}

/// Nothing if the packet is not IP, or its headers are not whole.
std::optional<IpPacket> parse_ip(LinkLayer link, ByteView packet);

bool is_extension_header(std::uint8_t protocol);

/// Moves past IPv6 extension headers and IPsec authentication, up to the payload or a fragment's data.
/// Returns false when they are not whole.
bool skip_extension_headers(IpPacket& packet);

}  // namespace weir::format
