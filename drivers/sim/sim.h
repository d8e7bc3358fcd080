#pragma once

#include "readout/board.h"

namespace weir::drivers {

/// A board in software: it generates frames or replays files, at a pace and with faults. It needs nothing of
/// a readout but the Intake.
const readout::DriverType& sim_driver();

}  // namespace weir::drivers
