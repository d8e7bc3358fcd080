#include "format/net/udp_decoder.h"

#include <algorithm>
#include <utility>

namespace weir::format {
namespace {

// RFC 768.
std::optional<UdpDatagram> read_udp(const IpPacket& ip, WallTime arrival) {
    constexpr std::size_t header = 8;
    if (ip.is_fragment() || ip.protocol != udp_protocol || ip.data.size() < header) {
        return {};
    }
    const std::size_t stated = load_big16(&ip.data[4]);
    // A jumbogram states 0 (RFC 2675).
    const std::size_t length = stated == 0 ? ip.length : stated;
    if (length < header) {
        return {};
    }
    return UdpDatagram{.payload = ip.data.subspan(header, std::min(length, ip.data.size()) - header),
                       .arrival = arrival,
                       .port = load_big16(&ip.data[2]),
                       .cut = length > ip.data.size(),
                       .sender = ip.key.version == 4 ? IpAddress::v4(ip.key.addresses.data())
                                                     : IpAddress::v6(ip.key.addresses.data())};
}

}  // namespace

std::optional<UdpDatagram> UdpDecoder::decode(LinkLayer link, ByteView packet, WallTime arrival) {
    fragments_.tick(arrival);
    const std::optional<IpPacket> ip = parse_ip(link, packet);
    if (ip && (ip->protocol == udp_protocol || (ip->key.version == 6 && is_extension_header(ip->protocol)))) {
        fragments_.add(*ip, arrival);
        if (!fragments_.has_next()) {
            return read_udp(*ip, arrival);
        }
        whole_ = read_udp(*ip, arrival);
    }
    return next();
}

std::optional<UdpDatagram> UdpDecoder::next() {
    while (std::optional<Reassembler::Joined> joined = fragments_.next()) {
        if (skip_extension_headers(joined->packet)) {
            if (std::optional<UdpDatagram> datagram = read_udp(joined->packet, joined->arrival)) {
                return datagram;
            }
        }
    }
    return std::exchange(whole_, std::nullopt);
}

}  // namespace weir::format
