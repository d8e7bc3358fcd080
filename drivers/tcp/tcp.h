#pragma once

#include "readout/board.h"

namespace weir::drivers {

/// The port of a `connect` that names none.
inline constexpr std::uint16_t sitcp_port = 24;

const readout::DriverType& tcp_driver();
const readout::DriverDescription& tcp_description();

}  // namespace weir::drivers
