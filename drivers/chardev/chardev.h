#pragma once

#include "readout/board.h"

namespace weir::drivers {

const readout::DriverType& chardev_driver();
const readout::DriverDescription& chardev_description();

}  // namespace weir::drivers
