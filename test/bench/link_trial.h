#pragma once

#include <array>

#include "link_peer.h"

namespace weir::bench {

/// The sender's and the receiver's.
using CpuPair = std::array<unsigned, 2>;

/// The first two that this process may use.
CpuPair usual_cpus();

/// Streams messages between two pinned processes, and returns how many a second.
double stream_messages(LinkPeer& peer, const Load& load, CpuPair cpus);

/// The median and the 99th percentile of round trips between them, in microseconds.
std::array<double, 2> time_round_trips(LinkPeer& peer, const Load& load, CpuPair cpus);

}  // namespace weir::bench
