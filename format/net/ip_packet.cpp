#include "format/net/ip_packet.h"

#include <algorithm>

namespace weir::format {
namespace {

constexpr std::uint16_t ipv4_type = 0x0800;
constexpr std::uint16_t ipv6_type = 0x86dd;

unsigned byte_at(ByteView bytes, std::size_t offset) {
    return std::to_integer<unsigned>(bytes[offset]);
}

/// The IP packet behind a header that has an EtherType at `type_at`, or no bytes.
ByteView behind_ether_type(ByteView packet, std::size_t type_at, std::size_t header) {
    constexpr std::size_t tag = 4;
    while (header <= packet.size()) {
        const std::uint16_t type = load_big16(&packet[type_at]);
        if (!is_vlan_type(type)) {
            return type == ipv4_type || type == ipv6_type ? packet.subspan(header) : ByteView();
        }
        type_at = header + 2;
        header += tag;
    }
    return {};
}

ByteView behind_link(LinkLayer link, ByteView packet) {
    switch (link) {
        case LinkLayer::ethernet:
            return behind_ether_type(packet, 12, 14);
        case LinkLayer::cooked:
            return behind_ether_type(packet, 14, 16);
        case LinkLayer::cooked_v2:
            return behind_ether_type(packet, 0, 20);
        case LinkLayer::loopback:
            // The family's value and byte order differ by system. The IP version says the same.
            return packet.subspan(std::min<std::size_t>(4, packet.size()));
        case LinkLayer::ip:
            break;
    }
    return packet;
}

/// `total` is 0 in a packet that was captured before the NIC cut it into segments.
IpPacket payload_of(ByteView bytes, std::size_t header, std::size_t total) {
    total = total == 0 ? bytes.size() : total;
    return {.data = bytes.subspan(header, std::min(total, bytes.size()) - header), .length = total - header};
}

// RFC 791, section 3.1.
std::optional<IpPacket> parse_ipv4(ByteView bytes) {
    const std::size_t header = std::size_t{byte_at(bytes, 0) & 0x0fU} * 4;
    if (header < 20 || header > bytes.size()) {
        return {};
    }
    const std::size_t total = load_big16(&bytes[2]);
    if (total != 0 && total < header) {
        return {};
    }
    IpPacket packet = payload_of(bytes, header, total);
    packet.protocol = static_cast<std::uint8_t>(bytes[9]);
    const unsigned place = load_big16(&bytes[6]);
    packet.offset = std::size_t{place & 0x1fffU} * 8;
    packet.more = (place & 0x2000U) != 0;
    std::memcpy(packet.key.addresses.data(), &bytes[12], 8);
    packet.key.id = load<std::uint16_t>(&bytes[4]);
    packet.key.version = 4;
    return packet;
}

// RFC 8200, sections 3 and 4.
std::optional<IpPacket> parse_ipv6(ByteView bytes) {
    constexpr std::size_t header = 40;
    if (bytes.size() < header) {
        return {};
    }
    const std::size_t length = load_big16(&bytes[4]);
    IpPacket packet = payload_of(bytes, header, length == 0 ? 0 : header + length);
    packet.protocol = static_cast<std::uint8_t>(bytes[6]);
    if (!skip_extension_headers(packet)) {
        return {};
    }
    std::memcpy(packet.key.addresses.data(), &bytes[8], 32);
    packet.key.version = 6;
    return packet;
}

constexpr std::uint8_t hop_by_hop = 0;
constexpr std::uint8_t routing = 43;
constexpr std::uint8_t fragment = 44;
constexpr std::uint8_t authentication = 51;
constexpr std::uint8_t destination_options = 60;

}  // namespace

bool is_extension_header(std::uint8_t protocol) {
    return protocol == hop_by_hop || protocol == routing || protocol == fragment ||
           protocol == authentication || protocol == destination_options;
}

bool skip_extension_headers(IpPacket& packet) {
    while (!packet.is_fragment() && is_extension_header(packet.protocol)) {
        const ByteView header = packet.data;
        std::size_t size = 8;
        if (header.size() < size) {
            return false;
        }
        if (packet.protocol == fragment) {
            const unsigned place = load_big16(&header[2]);
            packet.offset = place & 0xfff8U;
            packet.more = (place & 1U) != 0;
            packet.key.id = load<std::uint32_t>(&header[4]);
        } else {
            size += std::size_t{byte_at(header, 1)} * (packet.protocol == authentication ? 4 : 8);
        }
        if (header.size() < size) {
            return false;
        }
        packet.protocol = static_cast<std::uint8_t>(header[0]);
        packet.data = header.subspan(size);
        packet.length -= size;
    }
    return true;
}

std::optional<IpPacket> parse_ip(LinkLayer link, ByteView packet) {
    const ByteView bytes = behind_link(link, packet);
    const unsigned version = bytes.empty() ? 0 : byte_at(bytes, 0) >> 4U;
    if (version == 4) {
        return parse_ipv4(bytes);
    }
    return version == 6 ? parse_ipv6(bytes) : std::nullopt;
}

}  // namespace weir::format
