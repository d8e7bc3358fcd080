#pragma once

#include <optional>

#include "core/clock.h"
#include "core/endpoint.h"
#include "format/net/ip_packet.h"
#include "format/net/reassembler.h"

namespace weir::format {

struct UdpDatagram {
    /// Without the link's padding. If `cut`, only the start of it.
    ByteView payload;
    /// That of the packet which made it whole.
    WallTime arrival = 0;
    /// The port that it was sent to.
    std::uint16_t port = 0;
    /// Its header promises more bytes than there are, so it is malformed.
    bool cut = false;
    IpAddress sender;
};

/// Turns a link's packets into UDP datagrams, over IPv4 and IPv6. It allocates nothing once it is made. One
/// thread uses it.
///
/// It verifies the checksum only of a datagram that it has reassembled. That of a whole packet is wrong in a
/// capture from the sending host, whose NIC fills it in later.
class UdpDecoder {
public:
    /// The first datagram that `packet` holds or completes, or nothing for any other traffic. There may be
    /// more, so call next() until it gives nothing. A payload lies in `packet`, or for a reassembled datagram
    /// in this object until the next packet.
    std::optional<UdpDatagram> decode(LinkLayer link, ByteView packet, WallTime arrival);
    std::optional<UdpDatagram> next();
    bool has_next() const { return fragments_.has_next() || whole_.has_value(); }

    // After each of these, too, call next() until it gives nothing.
    /// Lets fragments time out while no packet comes, or while packets pass it by.
    void expire(WallTime time) { fragments_.expire(time); }
    /// No more will come. Afterwards no fragment waits.
    void finish() { fragments_.finish(); }

    const Reassembler& fragments() const { return fragments_; }

private:
    Reassembler fragments_;
    /// A datagram in one packet, which stands behind those that have been reassembled.
    std::optional<UdpDatagram> whole_;
};

}  // namespace weir::format
