#include "drivers/drivers.h"

namespace weir {

std::vector<const DriverType*>& driver_types() {
    static std::vector<const DriverType*> types = {};
    return types;
}

}  // namespace weir
