#include "drivers/drivers.h"

#include "drivers/sim/sim.h"

namespace weir {

std::vector<const DriverType*>& driver_types() {
    static std::vector<const DriverType*> types = {&sim_driver()};
    return types;
}

}  // namespace weir
