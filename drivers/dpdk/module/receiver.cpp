#include "drivers/dpdk/module/receiver.h"

#include <algorithm>

#include "core/copy.h"

namespace weir::drivers {
namespace {

/// Up to this length a datagram is copied. Its buffer then goes back to the NIC while it is still in the
/// cache, and the frames lie close together for those that read them.
constexpr std::size_t longest_packed = 128;
/// What follows a full burst was waiting behind it, and so gets its time of arrival, for at most this long.
/// Frames of one time need no table, and fill a handle together.
constexpr Duration longest_backlog = 100us;

}  // namespace

PacketReceiver::PacketReceiver(const DpdkSettings& settings, const readout::BoardContext& context,
                               NicPort& port, PacketBuffers& buffers, ArpIgmpResponder& responder)
    : settings_(settings),
      intake_(context.intake),
      port_(port),
      buffers_(buffers),
      responder_(responder),
      ignored_(
          context.counters.get("ignored_packets", "Packets for another host, VLAN, protocol or UDP port")),
      copied_(context.counters.get("copied_datagrams", "Datagrams that the NIC did not leave in the pool")),
      scratch_(65 * kib) {}

std::size_t PacketReceiver::receive(Instant time) {
    buffers_.reclaim();
    std::size_t total = 0;
    std::array<rte_mbuf*, DpdkSettings::burst> packets;
    for (std::size_t queue = 0; queue < settings_.queues; ++queue) {
        const std::span burst(packets.data(), port_.receive(queue, packets));
        if (burst.empty()) {
            backlog_until_ = {};
            continue;
        }
        for (const rte_mbuf* packet : burst) {
            __builtin_prefetch(rte_pktmbuf_mtod(packet, const void*));
        }
        const WallTime arrival = arrival_of(burst.size(), time);
        // A doubtful datagram goes before the packets that follow it, so the decoder must see those.
        const std::size_t plain = decoder_.has_doubtful() ? 0 : take_plain(burst, arrival);
        for (rte_mbuf* packet : burst.subspan(plain)) {
            (take(*packet, time, arrival) ? kept_ : done_).add(packet);
        }
        flush();
        buffers_.keep(kept_.take());
        const std::span done = done_.take();
        rte_pktmbuf_free_bulk(done.data(), done.size());
        total += burst.size();
    }
    if (total == 0 && decoder_.waiting() != 0) {
        decoder_.expire(wall_time());
        take_reassembled();
    }
    return total;
}

void PacketReceiver::finish() {
    decoder_.finish();
    take_reassembled();
}

void PacketReceiver::take_reassembled() {
    while (const std::optional<format::UdpDatagram> datagram = decoder_.next()) {
        take_datagram(*datagram, nullptr);
    }
}

WallTime PacketReceiver::arrival_of(std::size_t packets, Instant time) {
    if (time >= backlog_until_) {
        arrival_ = wall_time();
        decoder_.expire(arrival_);
        take_reassembled();
        backlog_until_ = time + longest_backlog;
    }
    if (packets < DpdkSettings::burst) {
        backlog_until_ = {};
    }
    return arrival_;
}

[[gnu::always_inline]] inline ByteView PacketReceiver::plain_payload(const rte_mbuf& packet) const {
    const ByteView frame(rte_pktmbuf_mtod(&packet, const std::byte*), packet.data_len);
    const std::optional<format::PlainDatagram> datagram = format::read_plain_datagram(frame);
    const std::vector<std::uint16_t>& ports = settings_.udp_ports;
    if (!datagram || settings_.addresses.vlan != 0 || !responder_.is_for_us(datagram->destination, false) ||
        (!ports.empty() && ports.front() != datagram->port &&
         std::ranges::count(ports, datagram->port) == 0)) {
        return {};
    }
    return datagram->payload;
}

std::size_t PacketReceiver::take_plain(std::span<rte_mbuf* const> packets, WallTime arrival) {
    // The payloads first, so that the loads of many packets overlap.
    std::array<const std::byte*, DpdkSettings::burst> starts;
    std::array<std::size_t, DpdkSettings::burst> sizes;
    std::size_t count = 0;
    std::size_t longest = 0;
    for (; count < packets.size(); ++count) {
        const ByteView payload = plain_payload(*packets[count]);
        if (payload.empty()) {
            break;
        }
        starts[count] = payload.data();
        sizes[count] = payload.size();
        longest = std::max(longest, payload.size());
    }
    if (count == 0) {
        return 0;
    }
    const bool stay = longest > longest_packed && count <= buffers_.spare();
    const ByteSpan room =
        stay || count * longest > readout::BoardNeeds().room ? ByteSpan() : intake_.room(count * longest);
    if (!stay && room.empty()) {
        return 0;
    }
    std::byte* next = room.data();
    for (std::size_t at = 0; at < count; ++at) {
        const ByteView payload(starts[at], sizes[at]);
        pieces_.items[at] = {stay ? payload : ByteView(next, payload.size()), arrival,
                             readout::Piece::Kind::datagram,
                             IpAddress::v4(starts[at] - format::PlainDatagram::sender_before)};
        next = stay ? next : copy_short(payload, next);
    }
    pieces_.size = count;
    flush();
    (stay ? kept_ : done_).add_all(packets.first(count));
    copied_.add(stay ? 0 : count);
    return count;
}

bool PacketReceiver::take(const rte_mbuf& packet, Instant time, WallTime arrival) {
    const std::uint32_t length = std::min<std::size_t>(packet.pkt_len, scratch_.size());
    const auto* start = static_cast<const std::byte*>(rte_pktmbuf_read(&packet, 0, length, scratch_.data()));
    const ByteView frame(start, start != nullptr ? length : 0);
    const bool stripped = (packet.ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0;
    const ArpIgmpResponder::Verdict verdict =
        responder_.receive(frame, stripped ? packet.vlan_tci & 0x0fffU : 0, time);
    if (verdict != ArpIgmpResponder::Verdict::ours) {
        ignored_.add(verdict == ArpIgmpResponder::Verdict::foreign ? 1 : 0);
        return false;
    }
    std::optional<format::UdpDatagram> datagram =
        decoder_.decode(format::LinkLayer::ethernet, frame, arrival);
    if (!datagram) {
        const std::optional<format::IpPacket> ip = format::parse_ip(format::LinkLayer::ethernet, frame);
        ignored_.add(ip && ip->is_fragment() ? 0 : 1);
    }
    bool stays = false;
    for (; datagram; datagram = decoder_.next()) {
        stays |= take_datagram(*datagram, &packet);
    }
    return stays;
}

bool PacketReceiver::take_datagram(const format::UdpDatagram& datagram, const rte_mbuf* packet) {
    const std::vector<std::uint16_t>& ports = settings_.udp_ports;
    if (!ports.empty() && std::ranges::find(ports, datagram.port) == ports.end()) {
        ignored_.add();
        return false;
    }

    ByteView payload = datagram.payload;
    const auto start = reinterpret_cast<std::uintptr_t>(payload.data());
    const bool in_buffer =
        packet != nullptr && start - reinterpret_cast<std::uintptr_t>(packet->buf_addr) < packet->buf_len;
    const bool stays = in_buffer && kept_.size < buffers_.spare();
    const bool must_leave = in_buffer && !stays && buffers_.in_pool();
    if (must_leave) {
        // The intake would leave it where it is. From elsewhere it makes a copy, or counts `pool_full`.
        copy_bytes(payload, scratch_.data());
        payload = {scratch_.data(), payload.size()};
    }
    pieces_.add({payload, datagram.arrival,
                 datagram.cut ? readout::Piece::Kind::cut_datagram : readout::Piece::Kind::datagram,
                 datagram.sender});
    if (!in_buffer || must_leave) {
        // The next packet may overwrite it.
        flush();
    }
    copied_.add(stays ? 0 : 1);
    return stays;
}

void PacketReceiver::flush() {
    intake_.deliver(pieces_.take());
}

}  // namespace weir::drivers
