#include "readout/net/udp_decoder.h"

#include <algorithm>

namespace weir {

std::optional<UdpDatagram> UdpDecoder::decode(LinkLayer link, ByteView packet, WallTime arrival) {
    fragments_.tick(arrival);
    std::optional<IpPacket> ip = parse_ip(link, packet);
    if (ip && ip->is_fragment()) {
        const bool may_be_udp =
            ip->protocol == udp_protocol || (ip->key.version == 6 && is_extension_header(ip->protocol));
        ip = may_be_udp ? fragments_.add(*ip, arrival) : std::nullopt;
        if (ip && (!skip_extension_headers(*ip) || ip->is_fragment())) {
            return {};
        }
    }

    // RFC 768.
    constexpr std::size_t header = 8;
    if (!ip || ip->protocol != udp_protocol || ip->data.size() < header) {
        return {};
    }
    const std::size_t stated = load_big16(&ip->data[4]);
    // A jumbogram states 0 (RFC 2675).
    const std::size_t length = stated == 0 ? ip->length : stated;
    if (length < header) {
        return {};
    }
    return UdpDatagram{.payload = ip->data.subspan(header, std::min(length, ip->data.size()) - header),
                       .arrival = arrival,
                       .port = load_big16(&ip->data[2]),
                       .cut = length > ip->data.size()};
}

}  // namespace weir
