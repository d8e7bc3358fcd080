#pragma once

#include "readout/board.h"

namespace weir {

/// What the module `dpdk` gives the program. All that calls DPDK is in module/.
struct DpdkModule {
    std::unique_ptr<Board> (*open)(const BoardContext& context);
};

const DriverType& dpdk_driver();

}  // namespace weir
