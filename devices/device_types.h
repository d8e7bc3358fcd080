#pragma once

#include <vector>

#include "readout/plan.h"
#include "runtime/device.h"

namespace weir {

const DeviceType& relay_type();
const DeviceType& verify_type();
const DeviceType& filter_type();
const DeviceType& recorder_type();
const DeviceType& discard_type();
const DeviceType& assembler_type();
const DeviceType& slicer_type();
const DeviceType& builder_type();
const DeviceType& trigger_type();
const DeviceType& compress_type();
const DeviceType& kafka_type();
const DeviceType& tap_type();
const DeviceType& plugin_type();

/// Every device type that a configuration may name.
std::vector<const DeviceType*>& device_types();

}  // namespace weir
