#include "drivers/dpdk/module/buffers.h"

#include <fmt/core.h>

#include <rte_mbuf_pool_ops.h>

#include "core/options/units.h"
#include "drivers/dpdk/module/eal.h"

namespace weir::drivers {
namespace {

/// Addresses that every IOMMU can translate, below those of interrupts and of the EAL's own memory. Many
/// have only 39 bits, which is too few for the pool's virtual address.
constexpr rte_iova_t low_iova = 0x1000'0000;
constexpr rte_iova_t low_iova_end = 0xfe00'0000;

/// Other virtual ports pass buffers to a NIC, the kernel or a process that knows only the EAL's memory.
bool fills_buffers_itself(std::string_view driver) {
    return driver == "net_af_packet" || driver == "net_pcap" || driver == "net_tap" || driver == "net_null";
}

/// A ring would go through all buffers in turn. A stack gives out those that are still in the cache.
void prefer_stack() {
    for (const rte_mempool_ops& driver :
         std::span(rte_mempool_ops_table.ops, rte_mempool_ops_table.num_ops)) {
        if (std::string_view(driver.name) == "stack" && rte_mbuf_user_mempool_ops() == nullptr) {
            rte_mbuf_set_user_mempool_ops("stack");
        }
    }
}

}  // namespace

PacketBuffers::PacketBuffers(const DpdkSettings& settings, NicPort& port, readout::Intake& intake)
    : port_(port), intake_(intake) {
    prefer_stack();
    try {
        why_copies_ = borrow(settings);
        if (in_pool()) {
            map_pool();
            make_in_pool(settings.buffer_size());
        } else {
            mempool_ = make_mempool("weir", port.reserve(), DpdkSettings::cache, settings.buffer_size());
        }
    } catch (...) {
        release();
        throw;
    }
}

/// Returns what speaks against it, if anything.
std::string PacketBuffers::borrow(const DpdkSettings& settings) {
    if (!settings.zero_copy) {
        return "`zero_copy` is off";
    }
    if (!port_.is_pci() && !fills_buffers_itself(port_.driver())) {
        return fmt::format("{} takes only DPDK's own memory", port_.driver());
    }
    if (port_.is_pci() && rte_eal_iova_mode() != RTE_IOVA_VA) {
        return "the NIC uses physical addresses. Bind it to vfio-pci, behind an IOMMU";
    }
    // Half of the pool stays for copies: of fragments, and of all that comes while the buffers are kept.
    const std::size_t each = intake_.slot_size() / settings.buffer_size();
    const std::size_t slots = std::min(intake_.pool().size() / intake_.slot_size() / 2,
                                       DpdkSettings::most_buffers / std::max<std::size_t>(each, 1));
    const std::size_t fewest = port_.reserve() + 4 * DpdkSettings::burst;
    while (slots * each >= fewest && slots_.size() < slots) {
        const ByteSpan slot = intake_.borrow();
        if (slot.empty()) {
            break;
        }
        slots_.push_back(slot);
    }
    if (slots_.size() * each >= fewest) {
        return {};
    }
    for (const ByteSpan slot : std::exchange(slots_, {})) {
        intake_.give_back(slot);
    }
    return fmt::format(
        "the pool has too little room for the NIC's queues. Raise pool.size to {}, or lower `descriptors`",
        size_text(round_up(std::max(3 * fewest * settings.buffer_size(), 8 * intake_.slot_size()), mib)));
}

void PacketBuffers::map_pool() {
    const ByteSpan pool = intake_.pool();
    const auto address = reinterpret_cast<std::uintptr_t>(pool.data());
    const std::size_t page = (address | pool.size()) % (2 * mib) == 0 ? 2 * mib : page_size;
    if (rte_extmem_register(pool.data(), pool.size(), nullptr, 0, page) != 0) {
        throw_dpdk("cannot register the pool with DPDK", rte_errno, "Set `zero_copy: false`");
    }
    registered_ = true;
    iova_ = address;
    if (!port_.is_pci()) {
        return;
    }
    // Without this mapping packets would still come, each full of zeros.
    if (pool.size() <= low_iova_end - low_iova &&
        rte_dev_dma_map(port_.device(), pool.data(), low_iova, pool.size()) == 0) {
        iova_ = low_iova;
    } else if (rte_dev_dma_map(port_.device(), pool.data(), address, pool.size()) != 0) {
        throw_dpdk(fmt::format("cannot map the pool of {} for DMA by the NIC {}", size_text(pool.size()),
                               port_.name()),
                   0, "DPDK's log above has the cause. Lower pool.size, or set `zero_copy: false`");
    }
    mapped_ = true;
}

void PacketBuffers::make_in_pool(std::size_t size) {
    std::vector<rte_pktmbuf_extmem> regions;
    const std::size_t each = intake_.slot_size() / size;
    for (const ByteSpan slot : slots_) {
        regions.push_back({.buf_ptr = slot.data(),
                           .buf_iova = iova_ + static_cast<rte_iova_t>(slot.data() - intake_.pool().data()),
                           .buf_len = each * size,
                           .elt_size = static_cast<std::uint16_t>(size)});
    }
    const std::size_t count = each * slots_.size();
    mempool_.reset(rte_pktmbuf_pool_create_extbuf("weir", count, DpdkSettings::cache, 0,
                                                  static_cast<std::uint16_t>(size), SOCKET_ID_ANY,
                                                  regions.data(), regions.size()));
    if (!mempool_) {
        throw_dpdk(fmt::format("cannot make the headers of {} packet buffers", count), rte_errno,
                   "Give DPDK more huge pages or a larger -m in `eal`, or lower pool.size");
    }
    kept_.resize(count - port_.reserve());
}

void PacketBuffers::release() {
    port_.close();
    mempool_.reset();
    if (mapped_) {
        rte_dev_dma_unmap(port_.device(), intake_.pool().data(), iova_, intake_.pool().size());
    }
    if (registered_) {
        rte_extmem_unregister(intake_.pool().data(), intake_.pool().size());
    }
    for (const ByteSpan slot : slots_) {
        intake_.give_back(slot);
    }
}

void PacketBuffers::keep(std::span<rte_mbuf* const> packets) {
    const std::uint64_t until = intake_.numbered();
    for (rte_mbuf* packet : packets) {
        const std::size_t at = first_ + count_++;
        kept_[at < kept_.size() ? at : at - kept_.size()] = {packet, until};
    }
}

void PacketBuffers::reclaim() {
    const std::uint64_t completed = intake_.completed();
    std::array<rte_mbuf*, DpdkSettings::burst> done;
    for (std::size_t count = done.size(); count == done.size();) {
        for (count = 0; count < done.size() && count_ != 0 && kept_[first_].until <= completed; --count_) {
            done[count++] = kept_[first_].packet;
            first_ = first_ + 1 == kept_.size() ? 0 : first_ + 1;
        }
        rte_pktmbuf_free_bulk(done.data(), count);
    }
}

}  // namespace weir::drivers
