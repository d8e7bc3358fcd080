#pragma once

#include "readout/board.h"

namespace weir::drivers {

const readout::DriverType& vfio_driver();
const readout::DriverDescription& vfio_description();

/// The registers in the BAR that `bus` (`{type: bar, bar: N}`) names, of a card that no readout holds.
/// `driver_options` is the `driver` map after its schema. Opening the card resets it where the kernel can,
/// and so does dropping the result. Throws Error with the cause and the cure.
std::shared_ptr<readout::RegisterBus> open_vfio_registers(const Value& driver_options, const Value& bus);

}  // namespace weir::drivers
