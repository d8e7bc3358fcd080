#pragma once

#include "readout/board.h"

namespace weir::drivers {

const readout::DriverType& udp_driver();

}  // namespace weir::drivers
