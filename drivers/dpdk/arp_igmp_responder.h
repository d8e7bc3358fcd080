#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "core/bytes.h"
#include "core/clock.h"

namespace weir::drivers {

using MacAddress = std::array<std::uint8_t, 6>;
using Ipv4Address = std::array<std::uint8_t, 4>;

inline bool is_group(const Ipv4Address& address) {
    return address[0] >> 4U == 0xe;
}

/// The Ethernet address that a group's packets go to (RFC 1112, section 6.4).
MacAddress group_mac(const Ipv4Address& group);

/// Where IGMP's general queries go.
inline constexpr Ipv4Address all_hosts_group{224, 0, 0, 1};

struct ResponderAddresses {
    std::optional<Ipv4Address> ip;
    std::vector<Ipv4Address> groups;
    /// 0 is any VLAN or none.
    std::uint16_t vlan = 0;
};

/// What the kernel would do for a port that it no longer drives: it sorts out the packets of other hosts,
/// answers ARP (RFC 826, 5227) and keeps up memberships with IGMP (RFC 2236, 3376). It allocates nothing once
/// it is made. One thread uses it.
class ArpIgmpResponder {
public:
    enum class Verdict {
        /// IP for this host, which may be data.
        ours,
        /// ARP or IGMP, which has been dealt with.
        control,
        foreign,
    };

    /// `send` gets whole Ethernet frames, of this length.
    static constexpr std::size_t frame_size = 64;
    ArpIgmpResponder(const MacAddress& mac, ResponderAddresses addresses, std::function<void(ByteView)> send);

    /// `vlan` is the id from a tag that the NIC has taken off the frame, or 0.
    Verdict receive(ByteView frame, std::uint16_t vlan, Instant time);

    bool is_for_us(const Ipv4Address& destination, bool broadcast) const {
        if (!is_group(destination)) {
            return !addresses_.ip || broadcast ||
                   std::bit_cast<std::uint32_t>(destination) == std::bit_cast<std::uint32_t>(*addresses_.ip);
        }
        return addresses_.groups.empty() ? !addresses_.ip
                                         : std::ranges::count(addresses_.groups, destination) != 0;
    }

    /// The link has come up: announces the address and joins the groups.
    void join(Instant time);
    /// Repeats those, which a switch would forget. Call it a few times a second while the link is up.
    void tick(Instant time);
    void leave();

    /// Another host that has claimed our address.
    const std::optional<MacAddress>& rival() const { return rival_; }

private:
    /// The values are IGMPv3's record types.
    enum class Report : std::uint8_t { current = 2, leave = 3, join = 4 };

    void receive_arp(ByteView packet, std::uint16_t vlan);
    void receive_igmp(ByteView message, std::uint16_t vlan, Instant time);
    void send_arp(std::uint16_t operation, const MacAddress& to, const Ipv4Address& ip, std::uint16_t vlan);
    void send_report(Report report, const Ipv4Address& group, std::uint16_t vlan);

    MacAddress mac_;
    ResponderAddresses addresses_;
    std::function<void(ByteView)> send_;
    std::optional<MacAddress> rival_;
    Instant next_arp_ = never;
    Instant next_report_ = never;
    Report due_report_ = Report::join;
    /// That of the querier, which may not understand a later one.
    unsigned igmp_version_ = 3;
    Instant old_querier_until_{};
};

}  // namespace weir::drivers
