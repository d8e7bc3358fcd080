#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/clock.h"
#include "format/net/ip_packet.h"

namespace weir::format {

class PartialDatagram;

/// Reassembles the IP fragments of UDP datagrams, in any order and in fixed memory.
///
/// It abandons a datagram when another needs its room, when a fragment or the checksum contradicts it, or on
/// a timeout. The timeout matters because IPv4 ids have only 16 bits, so an old fragment would soon join the
/// wrong datagram. After each packet, and after finish(), call next() until it returns nothing.
class Reassembler {
public:
    /// The most datagrams that wait at once.
    static constexpr std::size_t capacity = 256;
    /// How long a datagram waits after its latest fragment, in packets and in time.
    static constexpr std::uint64_t patience = 4096;
    static constexpr Duration timeout = 30s;
    /// A doubtful datagram (see PartialDatagram) waits this long for a fragment that contradicts it, or a few
    /// times as long as its own fragments were apart.
    static constexpr Duration doubt_time = 100ms;

    struct Joined {
        IpPacket packet;
        /// The arrival time of the latest fragment.
        WallTime arrival = 0;
    };

    Reassembler();
    ~Reassembler();

    /// Call it for each packet, fragment or not, before add().
    void tick(WallTime arrival) {
        if (!waiting_.empty()) {
            ++packets_;
            expire(arrival);
        }
    }
    /// Lets time pass without a packet.
    void expire(WallTime time);

    /// Takes a fragment. A whole packet only shows that its sender has finished the datagram before it.
    void add(const IpPacket& packet, WallTime arrival) {
        if (doubtful_ != 0) {
            settle_others(packet);
        }
        if (packet.is_fragment()) {
            add_fragment(packet, arrival);
        }
    }

    /// Call it at the end of the input. Each waiting datagram becomes whole or is abandoned.
    void finish();

    bool has_next() const { return given_ != whole_.size(); }
    /// The next datagram that has become whole. Its data is valid until the next add().
    std::optional<Joined> next();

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
    std::uint64_t packets_ = 0;
    std::uint64_t abandoned_ = 0;
};

}  // namespace weir::format
