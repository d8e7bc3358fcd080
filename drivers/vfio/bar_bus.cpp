#include "drivers/vfio/bar_bus.h"

#include <fmt/core.h>

#include "core/error.h"
#include "core/options/units.h"
#include "drivers/host/pci.h"

namespace weir::drivers {

BarBus::BarBus(const std::shared_ptr<const VfioDevice>& device, const Value& bus)
    : device_(device), card_(device->address()) {
    const std::uint64_t bar = bus["bar"].is_null() ? 0 : bus["bar"].as_count();
    bar_ = static_cast<unsigned>(bar);
    if (bar >= bar_count || device->bar_size(bar_) == 0) {
        throw Error(fmt::format("PCI device {0} has no BAR {1}. `lspci -vv -s {0}` lists its BARs as regions",
                                card_, bar));
    }
}

std::shared_ptr<const VfioDevice> BarBus::reach(std::uint64_t address, unsigned size) const {
    std::shared_ptr<const VfioDevice> device = device_.lock();
    if (!device || device->retired()) {
        throw Error(fmt::format("PCI device {} has gone", card_));
    }
    if (!std::has_single_bit(size) || size > 8 || address % size != 0) {
        throw Error(fmt::format(
            "cannot reach {} bytes at {:#x} in a BAR: a register has 1, 2, 4 or 8, at a multiple of its size",
            size, address));
    }
    if (const ByteCount end = device->bar_size(bar_); address >= end || size > end - address) {
        throw Error(fmt::format("{:#x} is outside BAR {} of PCI device {}, which has {}", address, bar_,
                                card_, size_text(end)));
    }
    return device;
}

std::uint64_t BarBus::read(std::uint64_t address, unsigned size) {
    const std::shared_ptr<const VfioDevice> device = reach(address, size);
    const std::uint64_t value = device->read(bar_, address, size);
    // A register may well hold all ones, so the configuration space decides.
    if (value == UINT64_MAX >> (64 - 8 * size) && !device->decodes()) {
        throw Error(all_ones_text(card_));
    }
    return value;
}

void BarBus::write(std::uint64_t address, unsigned size, std::uint64_t value) {
    const std::shared_ptr<const VfioDevice> device = reach(address, size);
    // A write gets no answer, so nothing else would show that it went nowhere.
    if (!device->decodes()) {
        throw Error(all_ones_text(card_));
    }
    device->write(bar_, address, size, value);
}

}  // namespace weir::drivers
