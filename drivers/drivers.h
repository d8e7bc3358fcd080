#pragma once

#include <vector>

#include "readout/board.h"

namespace weir::drivers {

/// The drivers that are built in.
std::vector<const readout::DriverType*>& driver_types();

}  // namespace weir::drivers
