#include "drivers/drivers.h"

#include "drivers/chardev/chardev.h"
#include "drivers/dpdk/dpdk.h"
#include "drivers/sim/sim.h"
#include "drivers/tcp/tcp.h"
#include "drivers/udp/udp.h"
#include "drivers/usb/usb.h"
#include "drivers/vfio/vfio.h"

namespace weir::drivers {

std::vector<const readout::DriverType*>& driver_types() {
    // clang-format off
    static std::vector<const readout::DriverType*> types = {
        &sim_driver(),
        &udp_driver(),
        &tcp_driver(),
        &usb_driver(),
        &vfio_driver(),
        &dpdk_driver(),
        &chardev_driver(),
    };
    // clang-format on
    return types;
}

}  // namespace weir::drivers
