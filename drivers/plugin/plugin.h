#pragma once

#include <vector>

#include "readout/board.h"

namespace weir {

/// Stands in the list of drivers. Only drivers_for() gives one that can open a board.
const DriverType& plugin_driver();

/// The drivers to read a `driver` map by: for a plugin the one that its library describes, and otherwise
/// driver_types(). Paths start at `folder`. Throws UsageError with the place.
std::vector<const DriverType*> drivers_for(const Value& given, const std::string& folder);

}  // namespace weir
