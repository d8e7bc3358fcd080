#include "drivers/dpdk/arp_igmp_responder.h"

#include <algorithm>

#include "format/net/ip_packet.h"

namespace weir::drivers {
namespace {

constexpr std::uint16_t ipv4_type = 0x0800;
constexpr std::uint16_t arp_type = 0x0806;
constexpr std::uint16_t ipv6_type = 0x86dd;
constexpr std::uint16_t vlan_type = 0x8100;
constexpr std::uint8_t igmp_protocol = 2;
constexpr std::uint16_t arp_request = 1;
constexpr std::uint16_t arp_reply = 2;
/// Ethernet and IPv4, and the lengths of their addresses.
constexpr std::array<std::uint8_t, 6> arp_prefix{0, 1, 8, 0, 6, 4};
constexpr MacAddress broadcast_mac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

constexpr Duration arp_interval = 1s;
/// Well within the 260 s after which a snooping switch drops a member, also where nobody sends queries.
constexpr Duration report_interval = 30s;
/// RFC 3376, section 8.12.
constexpr Duration old_querier_timeout = 260s;

/// Fills one Ethernet frame from the front.
class FrameWriter {
public:
    FrameWriter(const MacAddress& to, const MacAddress& from, std::uint16_t vlan, std::uint16_t type) {
        put(to).put(from);
        if (vlan != 0) {
            put16(vlan_type).put16(vlan);
        }
        put16(type);
    }

    FrameWriter& put(std::span<const std::uint8_t> bytes) {
        std::memcpy(&frame_[size_], bytes.data(), bytes.size());
        size_ += bytes.size();
        return *this;
    }

    FrameWriter& put16(std::uint16_t word) {
        store(&frame_[size_], __builtin_bswap16(word));
        size_ += 2;
        return *this;
    }

    /// Stores the Internet checksum (RFC 1071) of all from `start` on, at `field` bytes behind that.
    void seal(std::size_t start, std::size_t field) {
        std::uint32_t sum = 0;
        for (std::size_t at = start; at < size_; at += 2) {
            sum += load<std::uint16_t>(&frame_[at]);
            sum = (sum & 0xffffU) + (sum >> 16U);
        }
        store(&frame_[start + field], static_cast<std::uint16_t>(~sum));
    }

    std::size_t size() const { return size_; }
    ByteView padded() const { return frame_; }

private:
    std::array<std::byte, ArpIgmpResponder::frame_size> frame_{};
    std::size_t size_ = 0;
};

}  // namespace

MacAddress group_mac(const Ipv4Address& group) {
    return {0x01, 0x00, 0x5e, static_cast<std::uint8_t>(group[1] & 0x7fU), group[2], group[3]};
}

ArpIgmpResponder::ArpIgmpResponder(const MacAddress& mac, ResponderAddresses addresses,
                                   std::function<void(ByteView)> send)
    : mac_(mac), addresses_(std::move(addresses)), send_(std::move(send)) {}

ArpIgmpResponder::Verdict ArpIgmpResponder::receive(ByteView frame, std::uint16_t vlan, Instant time) {
    std::size_t at = 12;
    for (; at + 6 <= frame.size() && format::is_vlan_type(format::load_big16(&frame[at])); at += 4) {
        vlan = vlan != 0 ? vlan : format::load_big16(&frame[at + 2]) & 0x0fffU;
    }
    if (at + 2 > frame.size() || (addresses_.vlan != 0 && vlan != addresses_.vlan)) {
        return Verdict::foreign;
    }
    const std::uint16_t type = format::load_big16(&frame[at]);
    const ByteView packet = frame.subspan(at + 2);
    if (type == arp_type) {
        receive_arp(packet, vlan);
        return Verdict::control;
    }
    if (type != ipv4_type || packet.size() < 20) {
        return type == ipv6_type && !addresses_.ip && addresses_.groups.empty() ? Verdict::ours
                                                                                : Verdict::foreign;
    }
    if (load<std::uint8_t>(&packet[9]) == igmp_protocol) {
        if (const std::optional<format::IpPacket> ip = format::parse_ip(format::LinkLayer::ip, packet);
            ip && !ip->is_fragment()) {
            receive_igmp(ip->data, vlan, time);
        }
        return Verdict::control;
    }
    return is_for_us(load<Ipv4Address>(&packet[16]), load<MacAddress>(frame.data()) == broadcast_mac)
               ? Verdict::ours
               : Verdict::foreign;
}

void ArpIgmpResponder::receive_arp(ByteView packet, std::uint16_t vlan) {
    if (!addresses_.ip || packet.size() < 28 ||
        load<std::array<std::uint8_t, 6>>(packet.data()) != arp_prefix) {
        return;
    }
    const auto sender_mac = load<MacAddress>(&packet[8]);
    const auto sender_ip = load<Ipv4Address>(&packet[14]);
    if (sender_mac == mac_) {
        return;
    }
    if (sender_ip == *addresses_.ip) {
        rival_ = sender_mac;
    } else if (format::load_big16(&packet[6]) == arp_request &&
               load<Ipv4Address>(&packet[24]) == *addresses_.ip) {
        send_arp(arp_reply, sender_mac, sender_ip, vlan);
    }
}

void ArpIgmpResponder::receive_igmp(ByteView message, std::uint16_t vlan, Instant time) {
    constexpr std::byte query{0x11};
    if (message.size() < 8 || message[0] != query) {
        return;
    }
    // RFC 3376, section 7.1.
    if (message.size() == 8) {
        igmp_version_ = message[1] == std::byte{0} ? 1 : 2;
        old_querier_until_ = time + old_querier_timeout;
    }
    const auto asked = load<Ipv4Address>(&message[4]);
    for (const Ipv4Address& group : addresses_.groups) {
        if (asked == Ipv4Address{} || asked == group) {
            send_report(Report::current, group, vlan);
        }
    }
}

void ArpIgmpResponder::join(Instant time) {
    next_arp_ = next_report_ = time;
    due_report_ = Report::join;
    tick(time);
    // The first report may be lost.
    due_report_ = Report::join;
    next_report_ = time + 1s;
}

void ArpIgmpResponder::tick(Instant time) {
    if (time >= old_querier_until_) {
        igmp_version_ = 3;
    }
    if (addresses_.ip && time >= next_arp_) {
        next_arp_ = time + arp_interval;
        send_arp(arp_request, broadcast_mac, *addresses_.ip, addresses_.vlan);
    }
    if (time >= next_report_) {
        next_report_ = time + report_interval;
        for (const Ipv4Address& group : addresses_.groups) {
            send_report(due_report_, group, addresses_.vlan);
        }
        due_report_ = Report::current;
    }
}

void ArpIgmpResponder::leave() {
    // Version 1 has no message for it.
    if (igmp_version_ != 1) {
        for (const Ipv4Address& group : addresses_.groups) {
            send_report(Report::leave, group, addresses_.vlan);
        }
    }
}

void ArpIgmpResponder::send_arp(std::uint16_t operation, const MacAddress& to, const Ipv4Address& ip,
                                std::uint16_t vlan) {
    FrameWriter frame(to, mac_, vlan, arp_type);
    frame.put(arp_prefix).put16(operation).put(mac_).put(*addresses_.ip);
    frame.put(operation == arp_reply ? to : MacAddress{}).put(ip);
    send_(frame.padded());
}

void ArpIgmpResponder::send_report(Report report, const Ipv4Address& group, std::uint16_t vlan) {
    constexpr Ipv4Address all_routers{224, 0, 0, 2};
    constexpr Ipv4Address version_3_routers{224, 0, 0, 22};
    const bool version_3 = igmp_version_ == 3;
    const Ipv4Address to = version_3 ? version_3_routers : report == Report::leave ? all_routers : group;

    FrameWriter frame(group_mac(to), mac_, vlan, ipv4_type);
    const std::size_t header = frame.size();
    // Internetwork control, not to be fragmented, for one hop, and with the Router Alert option.
    frame.put16(0x46c0)
        .put16(version_3 ? 40 : 32)
        .put16(0)
        .put16(0x4000)
        .put16(0x0100 | igmp_protocol)
        .put16(0);
    frame.put(addresses_.ip.value_or(Ipv4Address{})).put(to).put16(0x9404).put16(0);
    frame.seal(header, 10);

    const std::size_t message = frame.size();
    if (version_3) {
        // One record, without sources.
        frame.put16(0x2200).put16(0).put16(0).put16(1);
        frame.put16(static_cast<std::uint16_t>(static_cast<unsigned>(report) << 8U)).put16(0);
    } else {
        frame.put16(report == Report::leave ? 0x1700 : igmp_version_ == 2 ? 0x1600 : 0x1200).put16(0);
    }
    frame.put(group).seal(message, 2);
    send_(frame.padded());
}

}  // namespace weir::drivers
