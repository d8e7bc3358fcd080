#pragma once

#include <vector>

#include "readout/plan.h"
#include "runtime/device.h"

namespace weir::devices {

const runtime::DeviceType& relay_type();
const runtime::DeviceType& verify_type();
const runtime::DeviceType& filter_type();
const runtime::DeviceType& recorder_type();
const runtime::DeviceType& discard_type();
const runtime::DeviceType& assembler_type();
const runtime::DeviceType& slicer_type();
const runtime::DeviceType& builder_type();
const runtime::DeviceType& trigger_type();
const runtime::DeviceType& compress_type();
const runtime::DeviceType& kafka_type();
const runtime::DeviceType& tap_type();
const runtime::DeviceType& proxy_type();
const runtime::DeviceType& plugin_type();

/// Every device type that a configuration may name.
std::vector<const runtime::DeviceType*>& device_types();

/// Every driver that a configuration may name: the built-in ones, and `plugin`. Only drivers_for() gives a
/// `plugin` that can open a board.
const std::vector<const readout::DriverType*>& all_driver_types();

/// The drivers to read a `driver` map by: for a plugin the one that its library describes, and otherwise
/// all_driver_types(). Paths start at `folder`. Throws UsageError with the place.
std::vector<const readout::DriverType*> drivers_for(const Value& given, const std::string& folder);

}  // namespace weir::devices
