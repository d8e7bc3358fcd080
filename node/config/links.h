#pragma once

#include "node/config/node_config.h"

namespace weir {

/// Fills `config.topology` from the key `links` and `config.devices`, checks the whole graph, and returns the
/// links after their schema. Throws UsageError with the place.
Value read_links(const Value& links, NodeConfig& config);

/// Throws UsageError at the value's place, with the nearest name, when there is no such device.
DeviceIndex find_device(const Topology& topology, const Value& name);

}  // namespace weir
