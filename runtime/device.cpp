#include "runtime/device.h"

namespace weir {

std::string work_of(const DeviceType& type, Value options) {
    options.erase("cpus");
    options.erase("numa");
    return std::string(type.name) + to_json(options);
}

}  // namespace weir
