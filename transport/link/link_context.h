#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "core/counters.h"
#include "core/topology.h"
#include "core/waiter.h"

namespace weir::transport {

/// Numbers the connections of a node, from 1. An edge gets a new one whenever either of its devices restarts.
using ConnectionId = std::uint32_t;

/// A device's place in its node. All that it refers to outlives the device's inputs and outputs.
struct LinkContext {
    const Topology& topology;
    DeviceIndex self;
    Waiter& waiter;
    std::span<SocketCounters> in_sockets;
    std::span<SocketCounters> out_sockets;
    /// The tally of copies on lossy edges: tallied_fates counters for each edge of the node.
    std::span<Counter> copies;
    /// The peer on that connection broke the protocol, and has been cut off.
    std::function<void(ConnectionId connection, std::string_view fault)> on_fault;
    /// What each device gets, and in which order, must not depend on timing. `push` then goes in turn, and
    /// inputs are merged by time of arrival. A sender that gives an edge no frames sends ticks, so that no
    /// merge waits for it.
    bool deterministic = false;
};

}  // namespace weir::transport
