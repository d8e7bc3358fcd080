#include "runtime/device.h"

namespace weir::runtime {

std::string work_of(const DeviceType& type, Value options) {
    options.erase("cpus");
    options.erase("numa");
    options.erase("replicas");
    return std::string(type.name) + to_json(options);
}

}  // namespace weir::runtime
