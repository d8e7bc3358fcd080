#pragma once

// The two gateways of a link with `protocol: weir`. Only the configuration's expansion makes them. Each has
// its sub-channel as LoneChannel::describe() gives it: an uplink in `socket`, a downlink in `driver.socket`.

#include "devices/device.h"
#include "readout/board.h"

namespace weir {

/// A sink whose tickets complete when another node has acknowledged their frames.
const DeviceType& uplink_type();

/// Publishes the frames of other nodes under their own keys. It is planned as a readout, with this driver.
const DeviceType& downlink_type();
const DriverType& downlink_driver();

}  // namespace weir
