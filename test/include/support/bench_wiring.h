#pragma once

#include <string>
#include <vector>

#include "core/outcome.h"
#include "transport/link/link_context.h"

namespace weir::test {

using namespace transport;

/// What a supervisor and a counter page would give one device, for tests that run several in one thread.
struct BenchWiring {
    BenchWiring(const Topology& topology, DeviceIndex self, Waiter& waiter)
        : copies(topology.edges.size() * tallied_fates),
          links{topology, self, waiter, in, out, copies, [this](ConnectionId, std::string_view fault) {
                    faults.emplace_back(fault);
                }} {}

    std::uint64_t copied(EdgeIndex edge, Fate fate) const {
        return copies[edge * tallied_fates + static_cast<std::size_t>(fate)].get();
    }

    std::array<SocketCounters, max_sockets> in;
    std::array<SocketCounters, max_sockets> out;
    std::vector<Counter> copies;
    std::vector<std::string> faults;
    LinkContext links;
};

}  // namespace weir::test
