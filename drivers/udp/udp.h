#pragma once

#include "readout/board.h"

namespace weir {

const DriverType& udp_driver();

}  // namespace weir
