#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/clock.h"
#include "core/endpoint.h"
#include "format/net/ip_packet.h"

namespace weir::format {

class PartialDatagram;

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
///
/// It reassembles IP fragments in any order, and in fixed memory. It abandons a datagram when another needs
/// its room, when a fragment or the checksum contradicts it, or on a timeout. The timeout matters because
/// IPv4 ids have only 16 bits, so an old fragment would soon join the wrong datagram.
class UdpDecoder {
public:
    /// The most datagrams that wait at once.
    static constexpr std::size_t capacity = 256;
    /// How long a datagram waits after its latest fragment, in packets and in time.
    static constexpr std::uint64_t patience = 4096;
    static constexpr Duration timeout = 30s;
    /// A doubtful datagram (see PartialDatagram) waits this long for a fragment that contradicts it, or a few
    /// times as long as its own fragments were apart.
    static constexpr Duration doubt_time = 100ms;

    UdpDecoder();
    ~UdpDecoder();

    /// The first datagram that `packet` holds or completes, or nothing for other traffic. There may be more,
    /// so call next() until it returns nothing. The payload points into `packet`. A reassembled payload
    /// points into this object, and is valid until the next packet.
    std::optional<UdpDatagram> decode(LinkLayer link, ByteView packet, WallTime arrival);
    std::optional<UdpDatagram> next();
    bool has_next() const { return has_joined() || unfragmented_.has_value(); }

    /// Lets fragments time out while no packet reaches decode(). Then call next() until it returns nothing.
    void expire(WallTime time);
    /// Settles all waiting fragments at the end of the input. Then call next() until it returns nothing.
    void finish();

    /// Datagrams that are not yet whole.
    std::size_t waiting() const { return waiting_.size(); }
    /// Whether one of them has all its fragments, and becomes whole unless the next packets contradict it.
    bool has_doubtful() const { return doubtful_ != 0; }
    std::uint64_t abandoned() const { return abandoned_; }

private:
    struct Entry {
        PartialDatagram* datagram = nullptr;
        std::uint64_t last_packet = 0;
        WallTime last_arrival = 0;
        /// The time between its last two fragments.
        Duration pace{};
    };

    bool has_joined() const { return given_ != whole_.size(); }
    void add_fragment(const IpPacket& fragment, WallTime arrival);
    void settle_others(const IpPacket& packet);
    Entry take_entry(const FragmentKey& key, WallTime arrival);
    Entry remove(std::size_t index);
    void settle(std::size_t index);
    void file(const Entry& entry);

    std::unique_ptr<PartialDatagram[]> storage_;
    std::vector<PartialDatagram*> free_;
    /// The one that has waited longest comes first.
    std::vector<Entry> waiting_;
    std::size_t doubtful_ = 0;
    /// Oldest first. The first `given_` have been returned to the caller, and remain to detect duplicates.
    std::vector<Entry> whole_;
    std::size_t given_ = 0;
    /// An unfragmented datagram, which next() returns after the reassembled ones.
    std::optional<UdpDatagram> unfragmented_;
    std::uint64_t packets_ = 0;
    std::uint64_t abandoned_ = 0;
};

}  // namespace weir::format
