#pragma once

#include "readout/board.h"

namespace weir {

/// The driver of an incoming gateway, which only the configuration's expansion makes. Each part of a message
/// is a datagram.
const DriverType& channel_driver();

}  // namespace weir
