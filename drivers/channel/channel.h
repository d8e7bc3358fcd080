#pragma once

#include "readout/board.h"

namespace weir::drivers {

/// The driver of an incoming gateway, which only the configuration's expansion makes. Each part of a message
/// is a datagram.
const readout::DriverType& channel_driver();

}  // namespace weir::drivers
