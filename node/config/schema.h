#pragma once

#include "devices/device.h"

namespace weir {

/// The keys at the top of a file.
const Schema& node_schema();
/// The keys that every device has.
const Schema& common_device_schema();
/// The keys of one entry of `links`.
const Schema& link_schema();

}  // namespace weir
