#pragma once

#include "node/config/expansion.h"

namespace weir::node {

/// Fills `config.topology` from the routes and `config.devices`, and checks the whole graph. Throws
/// UsageError with the place.
void make_topology(std::span<const Route> routes, NodeConfig& config);

/// Throws UsageError at the value's place, with the nearest name, when there is no such device.
DeviceIndex find_device(const Topology& topology, const Value& name);

}  // namespace weir::node
