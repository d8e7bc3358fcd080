#include "devices/device_types.h"

namespace weir::devices {

std::vector<const runtime::DeviceType*>& device_types() {
#define WEIR_LIST_TYPE(function) &function(),
    static std::vector<const runtime::DeviceType*> types = {&readout::readout_type(),
                                                            WEIR_DEVICE_TYPES(WEIR_LIST_TYPE)};
#undef WEIR_LIST_TYPE
    return types;
}

}  // namespace weir::devices
