#pragma once

#include "drivers/dpdk/module/port.h"
#include "readout/board.h"

namespace weir::drivers {

/// The buffers that a port receives into: in slots borrowed from the pool where that can be, and else in
/// DPDK's own memory. One that holds frames is kept from the NIC until they have completed.
class PacketBuffers {
public:
    /// Throws Error, also when the NIC cannot be given access to the pool. It closes the port as it goes.
    PacketBuffers(const DpdkSettings& settings, NicPort& port, readout::Intake& intake);
    PacketBuffers(const PacketBuffers&) = delete;
    PacketBuffers& operator=(const PacketBuffers&) = delete;
    ~PacketBuffers() { release(); }

    rte_mempool* mempool() const { return mempool_.get(); }
    bool in_pool() const { return why_copies_.empty(); }
    /// Why they are not in the pool.
    const std::string& why_copies() const { return why_copies_; }

    /// How many more may be kept without touching the NIC's reserve.
    std::size_t spare() const { return kept_.size() - count_; }
    /// Keeps buffers whose frames have just been delivered. There must be that many spare.
    void keep(std::span<rte_mbuf* const> packets);
    /// Gives the NIC those whose frames have completed.
    void reclaim();

private:
    struct HeldFrame {
        rte_mbuf* packet;
        std::uint64_t until;
    };

    std::string borrow(const DpdkSettings& settings);
    void map_pool();
    void make_in_pool(std::size_t size);
    void release();

    NicPort& port_;
    readout::Intake& intake_;
    std::string why_copies_;
    std::vector<ByteSpan> slots_;
    bool registered_ = false;
    bool mapped_ = false;
    /// The pool's address as the NIC sees it.
    rte_iova_t iova_ = 0;
    Mempool mempool_;
    /// A ring, with the oldest at `first_`.
    std::vector<HeldFrame> kept_;
    std::size_t first_ = 0;
    std::size_t count_ = 0;
};

}  // namespace weir::drivers
