#pragma once

#include <vector>

#include "readout/plan.h"
#include "runtime/device.h"

namespace weir::devices {

/// The built-in types besides the readout, in the order of the keys page. Each line names the function that
/// returns a type, and also declares it.
// clang-format off
#define WEIR_DEVICE_TYPES(TYPE) \
    TYPE(relay_type) \
    TYPE(verify_type) \
    TYPE(decode_type) \
    TYPE(filter_type) \
    TYPE(sort_type) \
    TYPE(coincidence_type) \
    TYPE(slicer_type) \
    TYPE(builder_type) \
    TYPE(trigger_type) \
    TYPE(compress_type) \
    TYPE(assembler_type) \
    TYPE(recorder_type) \
    TYPE(kafka_type) \
    TYPE(tap_type) \
    TYPE(discard_type) \
    TYPE(proxy_type) \
    TYPE(plugin_type)
// clang-format on

#define WEIR_DECLARE_TYPE(function) const runtime::DeviceType& function();
WEIR_DEVICE_TYPES(WEIR_DECLARE_TYPE)
#undef WEIR_DECLARE_TYPE

/// Every device type that a configuration may name.
std::vector<const runtime::DeviceType*>& device_types();

/// Every driver that a configuration may name: the built-in ones, and `plugin`. Only drivers_for() gives a
/// `plugin` that can open a board.
const std::vector<const readout::DriverType*>& all_driver_types();

/// The drivers to read a `driver` map by: for a plugin the one that its library describes, and otherwise
/// all_driver_types(). Paths start at `folder`. Throws UsageError with the place.
std::vector<const readout::DriverType*> drivers_for(const Value& given, const std::string& folder);

}  // namespace weir::devices
