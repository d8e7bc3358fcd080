#pragma once

// The two gateways of a link with `protocol: weir`. Only the configuration's expansion makes them. Each has
// its sub-channel as GatewaySocket::describe() gives it: an uplink in `socket`, a downlink in
// `driver.socket`.

#include <algorithm>

#include "readout/board.h"
#include "runtime/device.h"

namespace weir::devices {

/// A peer that has been away for this long counts as dead, unless it comes back. A restart takes less.
inline constexpr Duration absence_grace = 2500ms;

/// At the end of a run, a peer that is away is waited for until it has been away for this long. With the
/// usual `supervision.drain`, that covers a gateway that hung and was restarted.
constexpr Duration longest_absence(Duration drain) {
    return std::clamp<Duration>(drain, 3s, 10s);
}

/// A sink whose frames are safe when another node has acknowledged them.
const runtime::DeviceType& uplink_type();

/// Publishes the frames of other nodes under their own keys. It is planned as a readout, with this driver.
const runtime::DeviceType& downlink_type();
const readout::DriverType& downlink_driver();

}  // namespace weir::devices
