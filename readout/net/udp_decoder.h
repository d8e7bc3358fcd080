#pragma once

#include <optional>

#include "core/clock.h"
#include "readout/net/ip_packet.h"
#include "readout/net/reassembler.h"

namespace weir {

struct UdpDatagram {
    /// Without the link's padding. If `cut`, only the start of it.
    ByteView payload;
    /// That of the packet which made it whole.
    WallTime arrival = 0;
    /// The port that it was sent to.
    std::uint16_t port = 0;
    /// Its header promises more bytes than there are, so it is malformed.
    bool cut = false;
};

/// Turns a link's packets into UDP datagrams, over IPv4 and IPv6. It verifies no checksum, and allocates
/// nothing once it is made. One thread uses it.
class UdpDecoder {
public:
    /// The datagram that `packet` holds or completes, or nothing for any other traffic. The payload lies in
    /// `packet`, or for a reassembled datagram in this object until the next call.
    std::optional<UdpDatagram> decode(LinkLayer link, ByteView packet, WallTime arrival);

    /// For packets that pass it by: lets old fragments time out.
    void tick(WallTime arrival) { fragments_.tick(arrival); }

    const Reassembler& fragments() const { return fragments_; }

private:
    Reassembler fragments_;
};

}  // namespace weir
