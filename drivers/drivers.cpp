#include "drivers/drivers.h"

namespace weir::drivers {

/// Each line names the function that returns a driver, and also declares it.
// clang-format off
#define WEIR_DRIVERS(DRIVER) \
    DRIVER(sim_driver) \
    DRIVER(udp_driver) \
    DRIVER(tcp_driver) \
    DRIVER(usb_driver) \
    DRIVER(vfio_driver) \
    DRIVER(dpdk_driver) \
    DRIVER(chardev_driver)
// clang-format on

#define WEIR_DECLARE_DRIVER(function) const readout::DriverType& function();
#define WEIR_LIST_DRIVER(function) &function(),

WEIR_DRIVERS(WEIR_DECLARE_DRIVER)

std::vector<const readout::DriverType*>& driver_types() {
    static std::vector<const readout::DriverType*> types = {WEIR_DRIVERS(WEIR_LIST_DRIVER)};
    return types;
}

}  // namespace weir::drivers
