#pragma once

#include "readout/board.h"

namespace weir::drivers {

const readout::DriverType& udp_driver();
const readout::DriverDescription& udp_description();

}  // namespace weir::drivers
