// The card-to-host stream engine of the AMD/Xilinx DMA Subsystem for PCI Express (XDMA). The registers are
// those that the vendor's driver uses: XDMA/linux-kernel/xdma/libxdma.{h,c} in Xilinx/dma_ip_drivers.

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/shared_memory.h"
#include "drivers/host/pci.h"
#include "drivers/vfio/dma_stream.h"

namespace weir::drivers {
namespace {

constexpr unsigned most_channels = 4;
constexpr std::size_t channel_stride = 0x100;
constexpr ByteCount register_space = 0x8000;

/// Offsets in the DMA BAR. Those in 0x0000, 0x1000 and 0x5000 repeat for each channel.
namespace reg {
constexpr std::size_t h2c_identifier = 0x0000;
constexpr std::size_t identifier = 0x1000;
constexpr std::size_t control = 0x1004;
constexpr std::size_t control_clear = 0x100C;
constexpr std::size_t status = 0x1040;
constexpr std::size_t status_and_clear = 0x1044;
constexpr std::size_t alignments = 0x104C;
constexpr std::size_t interrupt_causes = 0x1090;
constexpr std::size_t irq_identifier = 0x2000;
constexpr std::size_t irq_enable = 0x2010;
constexpr std::size_t irq_enable_set = 0x2014;
constexpr std::size_t irq_enable_clear = 0x2018;
constexpr std::size_t irq_vectors = 0x20A0;
constexpr std::size_t config_identifier = 0x3000;
constexpr std::size_t first_descriptor_low = 0x5080;
constexpr std::size_t first_descriptor_high = 0x5084;
constexpr std::size_t first_adjacent = 0x5088;
constexpr std::size_t credits = 0x508C;
constexpr std::size_t fetch_halt_clear = 0x6018;
constexpr std::size_t credit_mode_set = 0x6024;
}  // namespace reg

/// The upper halves of the identifiers.
enum class Block : std::uint32_t { h2c = 0x1FC0, c2h = 0x1FC1, irq = 0x1FC2, config = 0x1FC3 };
constexpr std::uint32_t identifier_stream = 1U << 15;

// Bit 0 is `run` in the control register and `busy` in the status. Each other bit of the status is enabled by
// the same bit of the control register.
constexpr std::uint32_t control_run = 1U << 0;
constexpr std::uint32_t status_busy = 1U << 0;
constexpr std::uint32_t status_completed = 1U << 2;

struct Fault {
    std::uint32_t bits;
    std::string_view text;
};
constexpr std::array faults{
    Fault{1U << 1, "it met a stop flag that was never set. Check the PCIe link"},
    Fault{1U << 3, "a buffer is misaligned. Make descriptor_size a multiple of 4 KiB"},
    Fault{1U << 4, "a descriptor had a bad magic number. Look for IOMMU faults in dmesg"},
    Fault{1U << 5,
          "a descriptor's length does not suit its data path. Make descriptor_size a multiple of 4 KiB"},
    Fault{0x1FU << 9, "it could not read from the card's own logic. Check the FPGA design"},
    Fault{0x1FU << 19, "it could not fetch a descriptor. Look for IOMMU and PCIe errors in dmesg"},
};
constexpr std::uint32_t status_faults = [] {
    std::uint32_t all = 0;
    for (const Fault& fault : faults) {
        all |= fault.bits;
    }
    return all;
}();

struct Descriptor {
    std::uint32_t control;
    std::uint32_t length;
    /// The source address, which a stream has no other use for.
    Iova record;
    Iova destination;
    Iova next;
};
static_assert(sizeof(Descriptor) == 32 && offsetof(Descriptor, record) == 8);
constexpr std::uint32_t descriptor_magic = 0xAD4B'0000;
constexpr std::uint32_t descriptor_reports_completion = 0x02;

/// What the engine writes when it has finished with a descriptor.
struct alignas(32) Record {
    std::atomic<std::uint32_t> status;
    std::atomic<std::uint32_t> length;
};
static_assert(sizeof(Record) == 32 && offsetof(Record, length) == 4);
constexpr std::uint32_t record_magic = 0x52B4;
constexpr std::uint32_t record_ends_packet = 1;

/// One more than the credit register counts to, so that no descriptor is ever out twice.
constexpr std::size_t ring_size = 1024;
struct Ring {
    std::array<Descriptor, ring_size> descriptors;
    std::array<Record, ring_size> records;
};

bool identifies(std::uint64_t word, Block block) {
    return word >> 16 == static_cast<std::uint32_t>(block);
}

bool identifies(std::uint32_t word, Block block, unsigned channel) {
    return identifies(word, block) && (word >> 8 & 0xF) == channel;
}

unsigned find_bar(const VfioDevice& device, std::optional<unsigned> named) {
    bool tried = false;
    bool answered = false;
    for (unsigned bar = 0; bar < bar_count; ++bar) {
        if (named.value_or(bar) != bar || device.bar_size(bar) < register_space) {
            continue;
        }
        const std::uint64_t word = device.read(bar, reg::irq_identifier, 4);
        if (identifies(word, Block::irq) &&
            identifies(device.read(bar, reg::config_identifier, 4), Block::config)) {
            return bar;
        }
        tried = true;
        answered |= word != UINT32_MAX;
    }
    if (tried && !answered) {
        throw Error(all_ones_text(device.address()));
    }
    throw Error(fmt::format(
        "PCI device {} has no XDMA registers in {}. Check 'address'{} and the FPGA design", device.address(),
        named ? fmt::format("BAR {}", *named) : "any BAR", named ? ", 'dma_bar'" : ""));
}

class Xdma final : public DmaEngine {
public:
    Xdma(VfioDevice& device, const EngineSettings& settings)
        : address_(device.address()),
          channel_(settings.channel),
          buffer_size_(static_cast<std::uint32_t>(settings.buffer_size)),
          bar_(device.map_bar(find_bar(device, settings.bar))),
          memory_(SharedMemory::create("xdma-ring", sizeof(Ring))),
          ring_(memory_.as<Ring>()) {
        identify();
        // Not every card can be reset, so engines may still run as their last owner left them, and would
        // wake with bus mastering. Clearing `run` also takes their credits away.
        for (unsigned channel = 0; channel < count(Block::c2h, reg::identifier); ++channel) {
            bar_.write(reg::control + channel * channel_stride, 0);
        }
        bar_.write(reg::irq_enable, 0);

        // Low addresses suit every configuration of the core, and the ring is small.
        ring_iova_ =
            device.map(memory_.bytes(), std::min(address_bits_, 32U), VfioDevice::CardMay::read_and_write);
        for (std::size_t i = 0; i < ring_size; ++i) {
            // No stop flag, and no adjacent descriptors: it fetches one for each credit, for ever.
            ring_.descriptors[i] = {.control = descriptor_magic | descriptor_reports_completion,
                                    .length = buffer_size_,
                                    .record = ring_iova_ + offsetof(Ring, records) + i * sizeof(Record),
                                    .next = ring_iova_ + (i + 1) % ring_size * sizeof(Descriptor)};
        }
    }

    unsigned address_bits() const override { return address_bits_; }

    void start(bool interrupts) override {
        interrupts_ = interrupts;
        const std::uint32_t events = status_completed | status_faults;
        const std::uint32_t fetcher = 1U << (16 + channel_);
        // Fetch only against credits. Otherwise it laps the ring, and overwrites what is still unread.
        bar_.write(reg::credit_mode_set, fetcher);
        bar_.write(reg::fetch_halt_clear, fetcher);
        // Where the ring begins.
        write(reg::first_descriptor_low, static_cast<std::uint32_t>(ring_iova_));
        write(reg::first_descriptor_high, static_cast<std::uint32_t>(ring_iova_ >> 32));
        write(reg::first_adjacent, 0);
        // Forget old events.
        read(reg::status_and_clear);
        // Which events interrupt, on which vector (a byte for each engine, and all say 0), and whether at
        // all.
        write(reg::interrupt_causes, interrupts ? events : 0);
        bar_.write(reg::irq_vectors + engine_number_ / 4 * 4, 0);
        bar_.write(reg::irq_enable, interrupts ? 1U << engine_number_ : 0);
        // Run, and note events in the status. Bit 27 stays clear, or it would write no records.
        write(reg::control, control_run | events);
    }

    void offer(Iova buffer) override { ring_.descriptors[offered_++ % ring_size].destination = buffer; }

    void submit() override {
        if (submitted_ != offered_) {
            // A write adds to the credits.
            write(reg::credits, static_cast<std::uint32_t>(offered_ - submitted_));
            submitted_ = offered_;
        }
    }

    std::optional<Filled> take() override {
        Record& record = ring_.records[taken_ % ring_size];
        // Acquire: the card writes the record after the data.
        const std::uint32_t status = record.status.load(std::memory_order_acquire);
        if (status == 0 || taken_ == submitted_) {
            return std::nullopt;
        }
        const std::uint32_t length = record.length.load(std::memory_order_relaxed);
        if (status >> 16 != record_magic || length > buffer_size_) {
            bad_record_ = std::uint64_t{status} << 32 | length;
            return std::nullopt;
        }
        record.status.store(0, std::memory_order_relaxed);
        ++taken_;
        return Filled{length, (status & record_ends_packet) != 0};
    }

    void check() override {
        // An interrupt is sent when the request rises. Masking it around the read makes it rise again for an
        // event that comes in between.
        if (interrupts_) {
            bar_.write(reg::irq_enable_clear, 1U << engine_number_);
        }
        const std::uint32_t status = read(reg::status_and_clear);
        if (status == UINT32_MAX) {
            throw Error(all_ones_text(address_));
        }
        for (const Fault& fault : faults) {
            if ((status & fault.bits) != 0) {
                fail(fmt::format("stopped with status {:#x}: {}", status, fault.text));
            }
        }
        if (bad_record_ != 0) {
            fail(fmt::format("wrote a record that makes no sense ({:#018x}). Check the FPGA design",
                             bad_record_));
        }
        // With no credits a running engine may or may not be busy, so only `run` can tell.
        if ((status & status_busy) == 0 && (read(reg::control) & control_run) == 0) {
            fail("was reset or stopped from outside. Check what else writes to the card");
        }
        if (interrupts_) {
            bar_.write(reg::irq_enable_set, 1U << engine_number_);
        }
    }

    void halt() override {
        bar_.write(reg::irq_enable_clear, 1U << engine_number_);
        // It still finishes the descriptor that it has begun.
        write(reg::control_clear, control_run);
    }

    bool busy() const override { return (read(reg::status) & status_busy) != 0; }

private:
    std::uint32_t read(std::size_t offset) const { return bar_.read(offset + channel_ * channel_stride); }
    void write(std::size_t offset, std::uint32_t value) {
        bar_.write(offset + channel_ * channel_stride, value);
    }

    [[noreturn]] void fail(std::string_view what) const {
        throw Error(fmt::format("XDMA channel {} of PCI device {} {}", channel_, address_, what));
    }

    unsigned count(Block block, std::size_t identifier) const {
        unsigned found = 0;
        while (found < most_channels &&
               identifies(bar_.read(identifier + found * channel_stride), block, found)) {
            ++found;
        }
        return found;
    }

    void identify() {
        if (const unsigned channels = count(Block::c2h, reg::identifier); channel_ >= channels) {
            fail(fmt::format(
                "does not exist: the card has {} card-to-host channels. Check 'channel', which counts from 0",
                channels));
        }
        if ((read(reg::identifier) & identifier_stream) == 0) {
            fail("is memory-mapped, and gives no stream. Build the core with AXI-Stream");
        }
        // The interrupt block numbers the engines that exist, host-to-card first.
        engine_number_ = count(Block::h2c, reg::h2c_identifier) + channel_;

        // A byte each: the alignment of addresses, that of lengths, and the width of addresses. 0 is no
        // limit.
        const std::uint32_t limits = read(reg::alignments);
        const std::uint32_t unit = std::max({limits >> 16 & 0xFF, limits >> 8 & 0xFF, 1U});
        if (buffer_size_ % unit != 0) {
            fail(fmt::format("needs buffers in units of {} bytes. Change descriptor_size", unit));
        }
        address_bits_ = (limits & 0xFF) != 0 ? limits & 0xFF : 64;
    }

    std::string address_;
    unsigned channel_;
    std::uint32_t buffer_size_;
    MappedBar bar_;
    SharedMemory memory_;
    Ring& ring_;
    Iova ring_iova_ = 0;
    unsigned engine_number_ = 0;
    unsigned address_bits_ = 0;
    bool interrupts_ = false;
    std::uint64_t offered_ = 0;
    std::uint64_t submitted_ = 0;
    std::uint64_t taken_ = 0;
    /// Its status and length, for check() to report.
    std::uint64_t bad_record_ = 0;
};

}  // namespace

const EngineType& xdma_engine() {
    static const EngineType type{
        .name = "xdma",
        .channels = most_channels,
        .most_buffers = ring_size - 1,
        .buffer_unit = 64,
        .open = [](VfioDevice& device, const EngineSettings& settings) -> std::unique_ptr<DmaEngine> {
            return std::make_unique<Xdma>(device, settings);
        },
    };
    return type;
}

}  // namespace weir::drivers
