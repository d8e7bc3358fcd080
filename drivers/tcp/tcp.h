#pragma once

#include "readout/board.h"

namespace weir::drivers {

const readout::DriverType& tcp_driver();

}  // namespace weir::drivers
