#pragma once

#include "drivers/registers/register_config.h"
#include "readout/board.h"

namespace weir::drivers {

/// Opens the board of `driver`, and wraps it in one that runs the sequences and polls of `config`, which must
/// outlive it. `end_run` stops the whole node, and is called when the run's first `on_start` has failed.
std::unique_ptr<readout::Board> open_with_registers(const readout::DriverType& driver,
                                                    const RegisterConfig& config,
                                                    const readout::BoardContext& context,
                                                    std::function<void()> end_run);

}  // namespace weir::drivers
