#pragma once

#include "monitoring/status.h"

namespace weir {

/// " for disk (its trouble)" with each device that has one, or nothing.
std::string troubles_text(const NodeStatus& status);

/// When a stop has stalled: the devices to give up, so that the others can drain and close their files. It
/// names one at least, unless all are over.
std::vector<DeviceIndex> find_stuck_devices(const NodeStatus& status);

/// After a forced stop: a line for each sink that was cut off, with the frames that it lacks and its trouble.
std::vector<std::string> unwritten_frames(const NodeStatus& status);

}  // namespace weir
