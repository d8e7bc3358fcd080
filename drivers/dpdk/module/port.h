#pragma once

#include <rte_ethdev.h>

#include <memory>

#include "drivers/dpdk/settings.h"

namespace weir::drivers {

struct MempoolDeleter {
    void operator()(rte_mempool* pool) const { rte_mempool_free(pool); }
};
using Mempool = std::unique_ptr<rte_mempool, MempoolDeleter>;

/// `count` packet buffers of `size` bytes in DPDK's own memory. Throws Error.
Mempool make_mempool(const char* name, std::size_t count, std::size_t cache, std::size_t size);

/// The DPDK port that the settings name. Set-up throws Error with the cause and the cure.
class NicPort {
public:
    /// Finds and configures it.
    explicit NicPort(const DpdkSettings& settings);
    NicPort(const NicPort&) = delete;
    NicPort& operator=(const NicPort&) = delete;
    ~NicPort() { close(); }

    /// From here until close(), the NIC writes into `buffers`.
    void start(rte_mempool* buffers);
    void close();

    std::size_t receive(std::size_t queue, std::array<rte_mbuf*, DpdkSettings::burst>& packets) const {
        return rte_eth_rx_burst(id_, static_cast<std::uint16_t>(queue), packets.data(), DpdkSettings::burst);
    }
    /// Sends a short frame, or returns false if there is no room for it.
    bool send(ByteView frame);

    /// Throws Error if the NIC is gone.
    rte_eth_link link() const;
    std::optional<rte_eth_stats> statistics();

    const std::string& name() const { return name_; }
    std::string_view driver() const { return info_.driver_name; }
    rte_device* device() const { return info_.device; }
    bool is_pci() const;
    const MacAddress& mac() const { return mac_; }
    /// DpdkSettings::reserve(), for the number of descriptors that the NIC has agreed to.
    std::size_t reserve() const;

private:
    void find();
    void configure();
    void set_filters();
    void check(int result, std::string_view action, std::string_view cure = "") const;

    const DpdkSettings& settings_;
    std::uint16_t id_ = 0;
    std::string name_;
    rte_eth_dev_info info_{};
    MacAddress mac_{};
    std::uint16_t receive_ring_ = 0;
    std::uint16_t send_ring_ = 128;
    Mempool send_buffers_;
    /// Those of net_af_packet, which does not count what they drop.
    std::vector<int> packet_sockets_;
    std::uint64_t socket_drops_ = 0;
    bool closed_ = false;
};

}  // namespace weir::drivers
