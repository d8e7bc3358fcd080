#pragma once

#include "node/config/node_config.h"

namespace weir::node {

/// Finds the type of each entry of `devices`. The options are still as the user wrote them.
std::vector<DeviceConfig> name_devices(const Value& devices, const std::string& folder);

/// Those keys of a device that channel_device_schema() has.
Value channel_keys_of(const Value& options);

}  // namespace weir::node
