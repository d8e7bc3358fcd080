#pragma once

#include "readout/board.h"

namespace weir {

const DriverType& chardev_driver();

}  // namespace weir
