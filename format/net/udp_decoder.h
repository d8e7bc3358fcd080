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
    /// The arrival time of the packet that completed it.
    WallTime arrival = 0;
    /// The port that it was sent to.
    std::uint16_t port = 0;
    /// Its header promises more bytes than there are, so it is malformed.
    bool cut = false;
    IpAddress sender;
};

/// Turns a link's packets into UDP datagrams, over IPv4 and IPv6. It does not allocate after construction.
/// One thread uses it.
///
/// It verifies the checksum only of reassembled datagrams. An unfragmented packet that was captured on the
/// sending host has a wrong checksum, because the NIC fills it in later.
class UdpDecoder {
public:
    /// The first datagram that `packet` holds or completes, or nothing for other traffic. There may be more,
    /// so call next() until it returns nothing. The payload points into `packet`. A reassembled payload
    /// points into this object, and is valid until the next packet.
    std::optional<UdpDatagram> decode(LinkLayer link, ByteView packet, WallTime arrival);
    std::optional<UdpDatagram> next();
    bool has_next() const { return fragments_.has_next() || whole_.has_value(); }

    /// Lets fragments time out while no packet reaches decode(). Then call next() until it returns nothing.
    void expire(WallTime time) { fragments_.expire(time); }
    /// Settles all waiting fragments at the end of the input. Then call next() until it returns nothing.
    void finish() { fragments_.finish(); }

    const Reassembler& fragments() const { return fragments_; }

private:
    Reassembler fragments_;
    /// An unfragmented datagram, which next() returns after the reassembled ones.
    std::optional<UdpDatagram> whole_;
};

}  // namespace weir::format
