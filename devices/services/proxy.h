#pragma once

#include "runtime/device.h"

namespace weir::devices {

const runtime::DeviceType& proxy_type();

/// Gives each channel in a proxy's keys, as the user wrote them, the type, the protocol and the transport
/// that go without saying.
void add_proxy_defaults(Value& device);

}  // namespace weir::devices
