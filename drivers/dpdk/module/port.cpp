#include "drivers/dpdk/module/port.h"

#include <rte_bus.h>

#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "drivers/dpdk/host_checks.h"
#include "drivers/dpdk/module/eal.h"

namespace weir::drivers {

Mempool make_mempool(const char* name, std::size_t count, std::size_t cache, std::size_t size) {
    Mempool pool(
        rte_pktmbuf_pool_create(name, count, cache, 0, static_cast<std::uint16_t>(size), SOCKET_ID_ANY));
    if (!pool) {
        throw_dpdk(fmt::format("cannot make {} packet buffers of {} bytes", count, size), rte_errno,
                   "Give DPDK more huge pages or a larger -m in `eal`, or lower `descriptors` or `queues`");
    }
    return pool;
}

NicPort::NicPort(const DpdkSettings& settings) : settings_(settings) {
    find();
    check(rte_eth_dev_info_get(id_, &info_), "query");
    rte_ether_addr address{};
    check(rte_eth_macaddr_get(id_, &address), "read the address of");
    std::memcpy(mac_.data(), address.addr_bytes, mac_.size());
    if (settings.is_af_packet()) {
        packet_sockets_ = packet_sockets();
    }
    configure();
}

void NicPort::check(int result, std::string_view action, std::string_view cure) const {
    if (result < 0) {
        throw_dpdk(fmt::format("cannot {} the NIC {}", action, name_), result, cure);
    }
}

void NicPort::find() {
    std::string names;
    std::size_t matches = 0;
    for (std::uint16_t id = 0; id < RTE_MAX_ETHPORTS; ++id) {
        std::array<char, RTE_ETH_NAME_MAX_LEN> name{};
        if (rte_eth_dev_is_valid_port(id) == 0 || rte_eth_dev_get_name_by_port(id, name.data()) != 0) {
            continue;
        }
        names += (names.empty() ? "" : ", ") + std::string(name.data());
        if (settings_.nic.empty() || settings_.nic == name.data() || settings_.nic == std::to_string(id)) {
            ++matches;
            id_ = id;
            name_ = name.data();
        }
    }
    if (names.empty()) {
        throw_dpdk(
            settings_.nic.empty() ? "DPDK finds no NIC" : "DPDK cannot drive " + in_quotes(settings_.nic), 0,
            settings_.nic_is_pci
                ? "See its log above, and install the librte-net package for this NIC"
                : "See its log above. Give `nic` the PCI address of a NIC that is bound to vfio-pci, or "
                  "`eal` a --vdev");
    }
    if (matches != 1) {
        throw Error(fmt::format("set `nic` to one of the NICs that DPDK has: {}", names));
    }
}

bool NicPort::is_pci() const {
    return std::string_view(rte_bus_name(rte_dev_bus(info_.device))) == "pci";
}

void NicPort::configure() {
    if (settings_.queues > info_.max_rx_queues) {
        throw Error(fmt::format("the NIC {} cannot have {} queues: lower `queues` to {}", name_,
                                settings_.queues, info_.max_rx_queues));
    }
    rte_eth_conf configuration{};
    // net_af_packet refuses a jumbo MTU, yet passes on whatever fits the frames of its ring.
    configuration.rxmode.mtu = settings_.is_af_packet() ? RTE_ETHER_MTU : settings_.mtu;
    if (settings_.is_af_packet()) {
        // The kernel takes the tag off, and DPDK cannot put it back in an external buffer.
        configuration.rxmode.offloads = RTE_ETH_RX_OFFLOAD_VLAN_STRIP;
    }
    // By addresses alone: fragments have no ports, and would overtake their board's other packets.
    const std::uint64_t hashes = RTE_ETH_RSS_IP & info_.flow_type_rss_offloads;
    if (settings_.queues > 1 && hashes != 0) {
        configuration.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        configuration.rx_adv_conf.rss_conf.rss_hf = hashes;
    }
    const std::uint16_t send_queues = std::min<std::uint16_t>(info_.max_tx_queues, 1);
    check(
        rte_eth_dev_configure(id_, static_cast<std::uint16_t>(settings_.queues), send_queues, &configuration),
        "configure", "Check `mtu` and `queues` against DPDK's log above");
    if (is_pci()) {
        // Only this call reaches a NIC that the kernel drives too. The others have the MTU already.
        rte_eth_dev_set_mtu(id_, static_cast<std::uint16_t>(settings_.mtu));
    }
    receive_ring_ = static_cast<std::uint16_t>(settings_.descriptors);
    check(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &receive_ring_, &send_ring_), "size the queues of");
    if (send_queues != 0) {
        send_buffers_ = make_mempool("weir-send", 2 * std::size_t{send_ring_}, 0, RTE_PKTMBUF_HEADROOM + 256);
    }
}

std::size_t NicPort::reserve() const {
    const std::size_t more =
        std::max<std::size_t>(receive_ring_, settings_.descriptors) - settings_.descriptors;
    return settings_.reserve() + settings_.queues * more;
}

void NicPort::start(rte_mempool* buffers) {
    const auto socket = static_cast<unsigned>(SOCKET_ID_ANY);
    for (std::size_t queue = 0; queue < settings_.queues; ++queue) {
        check(rte_eth_rx_queue_setup(id_, static_cast<std::uint16_t>(queue), receive_ring_, socket, nullptr,
                                     buffers),
              "set up a receive queue of", "Check `descriptors` and `mtu` against DPDK's log above");
    }
    if (send_buffers_) {
        check(rte_eth_tx_queue_setup(id_, 0, send_ring_, socket, nullptr), "set up the send queue of");
    }
    check(rte_eth_dev_start(id_), "start");
    set_filters();
}

void NicPort::set_filters() {
    // Other ports have no filters, or would change a kernel interface for good.
    if (settings_.is_af_packet() || settings_.plays_file()) {
        return;
    }
    if (settings_.promiscuous && rte_eth_promiscuous_enable(id_) != 0) {
        log_warning("the NIC {} cannot be promiscuous, so the board must send to its own MAC address", name_);
    }
    // The responder sorts out other groups. A snooping switch does not even send them.
    if (!settings_.addresses.groups.empty() && rte_eth_allmulticast_enable(id_) != 0) {
        std::vector<rte_ether_addr> list(settings_.addresses.groups.size() + 1);
        for (std::size_t at = 0; at < list.size(); ++at) {
            const MacAddress mac = group_mac(at == 0 ? all_hosts_group : settings_.addresses.groups[at - 1]);
            std::memcpy(list[at].addr_bytes, mac.data(), mac.size());
        }
        if (rte_eth_dev_set_mc_addr_list(id_, list.data(), static_cast<std::uint32_t>(list.size())) != 0) {
            log_warning("the NIC {} takes no multicast filter: if nothing comes, set `promiscuous`", name_);
        }
    }
}

void NicPort::close() {
    if (!std::exchange(closed_, true)) {
        rte_eth_dev_stop(id_);
        rte_eth_dev_close(id_);
    }
}

bool NicPort::send(ByteView frame) {
    rte_mbuf* packet = send_buffers_ ? rte_pktmbuf_alloc(send_buffers_.get()) : nullptr;
    if (packet == nullptr) {
        return false;
    }
    std::memcpy(rte_pktmbuf_append(packet, static_cast<std::uint16_t>(frame.size())), frame.data(),
                frame.size());
    if (rte_eth_tx_burst(id_, 0, &packet, 1) == 0) {
        rte_pktmbuf_free(packet);
        return false;
    }
    return true;
}

rte_eth_link NicPort::link() const {
    rte_eth_link link{};
    bool gone = rte_eth_link_get_nowait(id_, &link) != 0 && rte_eth_dev_is_removed(id_) != 0;
    if (settings_.is_af_packet()) {
        // That driver says `up` whatever becomes of its interface.
        const std::optional<bool> running = interface_is_running(info_.if_index);
        gone = !running;
        link.link_status = running.value_or(false) ? RTE_ETH_LINK_UP : RTE_ETH_LINK_DOWN;
    }
    if (gone) {
        throw Error(fmt::format("the NIC {} has been removed", name_));
    }
    return link;
}

std::optional<rte_eth_stats> NicPort::statistics() {
    for (const int socket : packet_sockets_) {
        socket_drops_ += take_packet_drops(socket);
    }
    rte_eth_stats statistics{};
    if (rte_eth_stats_get(id_, &statistics) != 0) {
        return {};
    }
    statistics.imissed += socket_drops_;
    return statistics;
}

}  // namespace weir::drivers
