#pragma once

#include "node/config/node_config.h"

namespace weir {

/// Follows the frames down a topology that has no cycle. Fills in each device's `upstream`, `product` and
/// `collector`, and runs its type's own checks. Throws UsageError with the place.
void trace_flow(NodeConfig& config);

/// The kinds of frames that a device sends, once the flow is traced.
std::vector<Upstream> sent_by(const DeviceConfig& device);

ByteCount largest_slot(const std::vector<Upstream>& kinds);

}  // namespace weir
