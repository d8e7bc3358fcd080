#pragma once

#include "readout/board.h"

namespace weir {

const DriverType& tcp_driver();

}  // namespace weir
