#pragma once

#include <vector>

#include "readout/board.h"

namespace weir {

/// The drivers that are built in.
std::vector<const DriverType*>& driver_types();

}  // namespace weir
