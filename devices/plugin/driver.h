#pragma once

#include <vector>

#include "readout/board.h"

namespace weir::devices {

/// Every driver that a configuration may name: the built-in ones, and `plugin`. Only drivers_for() gives a
/// `plugin` that can open a board.
const std::vector<const readout::DriverType*>& all_driver_types();

/// The drivers to read a `driver` map by: for a plugin the one that its library describes, and otherwise
/// all_driver_types(). Paths start at `folder`. Throws UsageError with the place.
std::vector<const readout::DriverType*> drivers_for(const Value& given, const std::string& folder);

}  // namespace weir::devices
