#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/options/value.h"
#include "drivers/dpdk/arp_igmp_responder.h"

namespace weir::drivers {

/// The options of the `dpdk` driver, and what follows from them.
class DpdkSettings {
public:
    /// The packets of one call to the NIC. Vector drivers need a multiple of 8.
    static constexpr std::size_t burst = 64;
    /// The buffers that a DPDK mempool keeps at hand. It may hold half as many again.
    static constexpr std::size_t cache = 128;
    /// The most buffers to make in the pool, since each has a header in DPDK's own memory.
    static constexpr std::size_t most_buffers = 131071;

    /// `options` have been through the schema. Throws UsageError with the place.
    explicit DpdkSettings(const Value& options);

    /// The whole command line for the EAL. Without `huge_pages` it does without, unless the user said not to.
    std::vector<std::string> eal_arguments(unsigned cpu, bool huge_pages) const;
    /// Whether the user's arguments hold this option, such as "-m" or "--no-huge".
    bool has_argument(std::string_view option) const;
    /// Whether those say which memory the EAL is to use.
    bool chooses_memory() const;
    /// An upper estimate of the EAL's own memory.
    ByteCount eal_memory() const;

    /// A parameter of the `--vdev` that is the NIC, such as "iface".
    std::optional<std::string> vdev_parameter(std::string_view key) const;
    bool is_af_packet() const { return nic.starts_with("net_af_packet") || nic.starts_with("eth_af_packet"); }
    bool plays_file() const { return vdev_parameter("rx_pcap").has_value(); }
    bool file_ends() const { return plays_file() && vdev_parameter("infinite_rx").value_or("0") == "0"; }

    /// The bytes of one packet buffer, with DPDK's headroom.
    std::size_t buffer_size() const;
    /// The buffers that must stay with the NIC for it never to lack one.
    std::size_t reserve() const { return queues * (descriptors + 2 * burst) + 4 * cache; }

    /// A PCI address in full, or a device's name. Empty if the arguments do not single one out.
    std::string nic;
    bool nic_is_pci = false;
    ResponderAddresses addresses;
    std::vector<std::uint16_t> udp_ports;
    bool promiscuous = false;
    std::size_t mtu;
    std::size_t queues;
    std::size_t descriptors;
    bool zero_copy;
    Duration idle_sleep;

private:
    void read_arguments(const Value& eal);
    void choose_nic(const Value& given);
    void fit_af_packet();

    /// The user's arguments, but for each `--vdev` and its value.
    std::vector<std::string> arguments_;
    std::vector<std::string> vdevs_;
};

}  // namespace weir::drivers
