#pragma once

#include "core/module.h"
#include "readout/board.h"

namespace weir::drivers {

inline constexpr ModuleName dpdk_module{"dpdk", "libdpdk-dev", "dpdk"};

/// What the module `dpdk` gives the program. All that calls DPDK is in module/.
struct DpdkModule {
    std::unique_ptr<readout::Board> (*open)(const readout::BoardContext& context);
};

const readout::DriverType& dpdk_driver();

}  // namespace weir::drivers
