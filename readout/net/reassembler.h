#pragma once

#include <memory>
#include <optional>

#include "core/clock.h"
#include "readout/net/ip_packet.h"

namespace weir {

/// Joins IP fragments, in any order and in fixed memory.
///
/// It gives up on a datagram when another needs its room, when a fragment contradicts it, or when it has
/// waited too long: ids are only 16 bits in IPv4, so an old fragment would soon join the wrong datagram.
class Reassembler {
public:
    /// The most datagrams that wait at once.
    static constexpr std::size_t capacity = 256;
    /// How long a datagram waits after its latest fragment, in packets and in time.
    static constexpr std::uint64_t patience = 4096;
    static constexpr Duration timeout = 30s;

    Reassembler();
    ~Reassembler();

    /// Call it for each packet, fragment or not, before add().
    void tick(WallTime arrival) {
        if (waiting_ != 0) {
            expire(arrival);
        }
    }

    /// The whole packet, if this fragment completes one. Its data is valid until the next call, and ends
    /// where the first fragment that was not captured in full does.
    std::optional<IpPacket> add(const IpPacket& fragment, WallTime arrival);

    /// Datagrams that lack a fragment so far. While there is none, it acts as a new one would.
    std::size_t waiting() const { return waiting_; }
    /// Datagrams that it gave up on.
    std::uint64_t abandoned() const { return abandoned_; }

private:
    struct Partial;

    void expire(WallTime arrival);
    Partial& make_newest(const FragmentKey& key);
    void close(std::size_t index);

    std::unique_ptr<Partial[]> storage_;
    /// The first `waiting_` are in use, the one that has waited longest first.
    std::array<Partial*, capacity> order_{};
    std::size_t waiting_ = 0;
    std::uint64_t packets_ = 0;
    std::uint64_t abandoned_ = 0;
};

}  // namespace weir
