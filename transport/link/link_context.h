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

/// What a device's links need to know about the node. Everything that it refers to must outlive the device's
/// inputs and outputs.
struct LinkContext {
    const Topology& topology;
    DeviceIndex self;
    Waiter& waiter;
    std::span<SocketCounters> in_sockets;
    std::span<SocketCounters> out_sockets;
    /// The tally of copies on lossy edges: tallied_fates counters for each edge of the node.
    std::span<Counter> copies;
    /// Called when a peer breaks the protocol and is disconnected.
    std::function<void(ConnectionId connection, std::string_view fault)> on_fault;
    /// If set, timing must not affect what each device receives, or in which order. `push` then goes
    /// round-robin, and inputs are merged by arrival time. A sender sends ticks on the edges that get no
    /// frames, so that no merge waits for them.
    bool deterministic = false;
};

}  // namespace weir::transport
