#pragma once

#include <string>
#include <vector>

#include "readout/board.h"

namespace weir::drivers {

/// The drivers that are built in. The first is the one that `weir init` uses by default.
std::vector<const readout::DriverType*>& driver_types();

/// The driver that plays files, and that replaces every other under `--replay`.
const readout::DriverType& replay_driver();

/// What one readout plays under `--replay`.
struct ReplayInput {
    /// A list, which may be empty.
    Value paths;
    /// The port to take from a capture, or null for all.
    Value udp_port;
    /// The node whose streams to take from a recording. Empty if there is no need to choose.
    std::string node;
};

/// Gives a readout the replay_driver() in place of its own. `device` holds its keys as the user wrote them.
void use_replay_driver(Value& device, ReplayInput input);

const readout::DriverType& udp_driver();

/// The driver of an incoming gateway, which only the configuration's expansion makes. Each part of a message
/// is a datagram.
const readout::DriverType& channel_driver();

/// A board in software: it generates frames or replays files, at a pace and with faults. It needs nothing of
/// a readout but the Intake.
const readout::DriverType& sim_driver();

}  // namespace weir::drivers
