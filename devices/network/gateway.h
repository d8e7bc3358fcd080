#pragma once

#include "runtime/device.h"

namespace weir::devices {

/// The sink that sends frames as bare messages. Only the configuration's expansion makes one, with these
/// options: `socket` (see GatewaySocket::describe()), `frames_per_message`, and `peers`, the receivers in
/// this node that it waits for before its first message.
const runtime::DeviceType& plain_gateway_type();

}  // namespace weir::devices
