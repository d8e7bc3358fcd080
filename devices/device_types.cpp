#include "devices/device_types.h"

namespace weir::devices {

std::vector<const runtime::DeviceType*>& device_types() {
    // clang-format off
    static std::vector<const runtime::DeviceType*> types = {
        &readout::readout_type(),
        &relay_type(),
        &verify_type(),
        &filter_type(),
        &slicer_type(),
        &builder_type(),
        &trigger_type(),
        &compress_type(),
        &assembler_type(),
        &recorder_type(),
        &kafka_type(),
        &tap_type(),
        &discard_type(),
        &proxy_type(),
        &plugin_type(),
    };
    // clang-format on
    return types;
}

}  // namespace weir::devices
