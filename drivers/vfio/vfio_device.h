#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "core/fd.h"

namespace weir::drivers {

/// An address as the card sees it, on its side of the IOMMU.
using Iova = std::uint64_t;

inline constexpr unsigned bar_count = 6;

/// A BAR in this process's memory. An access is one 32-bit transaction, and a card that has gone reads as
/// all ones.
class MappedBar {
public:
    explicit MappedBar(ByteSpan mapping) : mapping_(mapping) {}
    MappedBar(const MappedBar&) = delete;
    MappedBar& operator=(const MappedBar&) = delete;
    ~MappedBar();

    std::uint32_t read(std::size_t offset) const { return *word(offset); }
    /// The card sees earlier stores to memory before it sees this.
    void write(std::size_t offset, std::uint32_t value) const {
#if defined(__aarch64__)
        asm volatile("dmb oshst" ::: "memory");
#else
        std::atomic_thread_fence(std::memory_order_release);
#endif
        *word(offset) = value;
    }

private:
    volatile std::uint32_t* word(std::size_t offset) const {
        return reinterpret_cast<volatile std::uint32_t*>(mapping_.data() + offset);
    }

    ByteSpan mapping_;
};

/// One PCI function, held through vfio-pci, with an IOMMU domain of its own. It knows no DMA engine.
///
/// Opening and closing both reset the function where the kernel can. Closing, also by death, ends its DMA and
/// undoes the mappings. Calls throw Error with the cause and the cure. Any thread may use the const ones.
class VfioDevice {
public:
    enum class CardMay { write, read_and_write };

    /// `address` is spelt as in sysfs. Bus mastering starts off. Memory decoding is on and stays so, since a
    /// MappedBar would raise SIGBUS without it.
    explicit VfioDevice(std::string address);

    const std::string& address() const { return address_; }

    /// Pins `memory`, which is whole pages, and returns where a card with that many address bits finds it.
    Iova map(ByteSpan memory, unsigned address_bits, CardMay access);

    /// 0 if the card has no such BAR.
    ByteCount bar_size(unsigned bar) const { return region(bar).size; }
    /// The result must go before this does.
    MappedBar map_bar(unsigned bar) const;
    /// Through the kernel, which is slower than a MappedBar, but works for any BAR and never raises a signal.
    std::uint64_t read(unsigned bar, std::uint64_t offset, unsigned size) const;
    void write(unsigned bar, std::uint64_t offset, unsigned size, std::uint64_t value) const;

    /// Lets the card reach memory, or stops it. Returns whether the card then says the same. That answer
    /// cannot overtake the writes that it had already sent.
    bool set_bus_master(bool on) const;

    /// Has vector 0 ring `bell`. Returns "MSI-X" or "MSI", or nothing if neither can be had.
    std::string_view route_interrupt(const Bell& bell) const;
    /// Has `bell` ring when the kernel wants the card back. Its unbinding or removal hangs until this goes.
    void route_release_request(const Bell& bell) const;

    /// Whether its configuration space answers.
    bool on_bus() const;
    /// Whether it also still decodes its BARs, which a reloaded FPGA does not.
    bool decodes() const;

    /// Tells other threads that the card is no longer the one that they set up.
    void retire() { retired_ = true; }
    bool retired() const { return retired_; }

private:
    struct Region {
        std::uint64_t offset = 0;
        ByteCount size = 0;
        bool mappable = false;
    };
    /// `last` is part of it.
    struct IovaRange {
        Iova first;
        Iova last;
    };

    void open_group(const std::string& group);
    void find_iova_ranges();
    Iova take_iovas(ByteCount size, unsigned address_bits);
    Region region(unsigned index) const { return regions_.at(index); }
    std::uint16_t command() const;
    bool set_command(std::uint16_t value) const;
    bool route(unsigned index, const Bell& bell) const;

    std::string address_;
    Fd container_;
    Fd group_;
    Fd device_;
    std::vector<Region> regions_;
    std::vector<IovaRange> free_iovas_;
    std::atomic<bool> retired_{false};
};

}  // namespace weir::drivers
