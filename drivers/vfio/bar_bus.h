#pragma once

#include "core/options/value.h"
#include "drivers/vfio/vfio_device.h"
#include "readout/board.h"

namespace weir::drivers {

/// The registers in one BAR. It does not keep the card open, and throws once the card is closed or retired.
class BarBus : public readout::RegisterBus {
public:
    /// `bus` is `{type: bar, bar: N}`. Throws Error if the card has no such BAR.
    BarBus(const std::shared_ptr<const VfioDevice>& device, const Value& bus);

    std::uint64_t read(std::uint64_t address, unsigned size) override;
    void write(std::uint64_t address, unsigned size, std::uint64_t value) override;

private:
    std::shared_ptr<const VfioDevice> reach(std::uint64_t address, unsigned size) const;

    std::weak_ptr<const VfioDevice> device_;
    std::string card_;
    unsigned bar_ = 0;
};

}  // namespace weir::drivers
