#pragma once

// Questions about the paths that frames take through a node.

#include <vector>

#include "core/outcome.h"
#include "core/topology.h"

namespace weir {

/// The devices that `from` reaches over links that block, each once. With `through_holders` false, a path
/// ends at the first stage that holds frames.
std::vector<DeviceIndex> devices_behind(const Topology& topology, DeviceIndex from, bool through_holders);

/// Whether every frame that reaches the device has crossed a lossy link. The user has then chosen that it may
/// miss frames, and nothing waits for it.
bool is_on_lossy_branch(const Topology& topology, DeviceIndex device);

/// The frames in a tally that were lost because the receiver of a link that blocks had failed for good.
std::uint64_t count_abandoned(const Topology& topology, const Tally& tally);

}  // namespace weir
