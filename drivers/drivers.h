#pragma once

#include <vector>

#include "readout/board.h"

namespace weir {

/// Every driver that a configuration may name.
std::vector<const DriverType*>& driver_types();

}  // namespace weir
