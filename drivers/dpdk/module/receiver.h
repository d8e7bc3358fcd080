#pragma once

#include <algorithm>

#include "drivers/dpdk/module/buffers.h"
#include "format/net/udp_decoder.h"

namespace weir::drivers {

/// The data path: takes packets from a port's queues, and delivers the board's datagrams among them.
class PacketReceiver {
public:
    PacketReceiver(const DpdkSettings& settings, const readout::BoardContext& context, NicPort& port,
                   PacketBuffers& buffers, ArpIgmpResponder& responder);

    /// Takes a burst from each queue, and returns the number of packets.
    std::size_t receive(Instant time);
    /// No more will be received: delivers or gives up the datagrams that wait for fragments.
    void finish();

    std::uint64_t lost_in_fragments() const { return decoder_.abandoned(); }

private:
    /// A list for one burst.
    template <class Item>
    struct Few {
        std::array<Item, DpdkSettings::burst> items{};
        std::size_t size = 0;

        void add(const Item& item) { items[size++] = item; }
        void add_all(std::span<const Item> more) {
            std::copy(more.begin(), more.end(), items.begin() + size);
            size += more.size();
        }
        std::span<Item> take() { return {items.data(), std::exchange(size, 0)}; }
    };

    WallTime arrival_of(std::size_t packets, Instant time);
    /// Of a packet that is ours, and has no tag, option or fragment. Otherwise it is empty.
    ByteView plain_payload(const rte_mbuf& packet) const;
    /// Takes such packets from the front of a burst, all in the same way, and returns how many.
    std::size_t take_plain(std::span<rte_mbuf* const> packets, WallTime arrival);
    /// Takes any packet. Returns whether its buffer now holds frames in the pool.
    bool take(const rte_mbuf& packet, Instant time, WallTime arrival);
    /// The same for one datagram. `packet` is the one that came last, or null.
    bool take_datagram(const format::UdpDatagram& datagram, const rte_mbuf* packet);
    void take_reassembled();
    void flush();

    const DpdkSettings& settings_;
    readout::Intake& intake_;
    NicPort& port_;
    PacketBuffers& buffers_;
    ArpIgmpResponder& responder_;
    format::UdpDecoder decoder_;
    Counter& ignored_;
    Counter& copied_;
    WallTime arrival_ = 0;
    Instant backlog_until_{};
    Few<readout::Piece> pieces_;
    Few<rte_mbuf*> kept_;
    Few<rte_mbuf*> done_;
    /// For a packet in several buffers, or a datagram whose buffer cannot be spared.
    std::vector<std::byte> scratch_;
};

}  // namespace weir::drivers
