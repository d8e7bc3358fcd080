#pragma once

// The devices at the ends of links between nodes. Only the configuration's expansion makes them. Each has
// its sub-channel in the key `socket`, as GatewaySocket::describe() gives it.

#include <algorithm>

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

/// A source that publishes the frames of other nodes under their own keys.
const runtime::DeviceType& downlink_type();

/// The sink for a link without `protocol: weir`, which sends bare messages. Its other keys are
/// `frames_per_message` and `peers`, the receivers in this node that it waits for before its first message.
const runtime::DeviceType& plain_gateway_type();

}  // namespace weir::devices
