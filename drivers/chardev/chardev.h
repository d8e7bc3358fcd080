#pragma once

#include "readout/board.h"

namespace weir::drivers {

const readout::DriverType& chardev_driver();

}  // namespace weir::drivers
