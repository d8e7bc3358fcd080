#include "core/outcome.h"

namespace weir {

std::vector<DeviceIndex> devices_behind(const Topology& topology, DeviceIndex from, bool through_holders) {
    std::vector<DeviceIndex> found;
    std::vector<bool> seen(topology.devices.size());
    for (std::vector<DeviceIndex> open{from}; !open.empty();) {
        const DeviceIndex device = open.back();
        open.pop_back();
        for (const Edge& edge : topology.edges) {
            if (edge.from != device || edge.lossy() || seen[edge.to]) {
                continue;
            }
            seen[edge.to] = true;
            found.push_back(edge.to);
            if (through_holders || !topology.devices[edge.to].holds_frames) {
                open.push_back(edge.to);
            }
        }
    }
    return found;
}

bool is_on_lossy_branch(const Topology& topology, DeviceIndex device) {
    std::vector<bool> seen(topology.devices.size());
    bool has_lossy_link = false;
    for (std::vector<DeviceIndex> open{device}; !open.empty();) {
        const DeviceIndex next = open.back();
        open.pop_back();
        if (topology.devices[next].role == Role::readout) {
            return false;
        }
        for (const Edge& edge : topology.edges) {
            has_lossy_link = has_lossy_link || (edge.to == next && edge.lossy());
            if (edge.to == next && !edge.lossy() && !seen[edge.from]) {
                seen[edge.from] = true;
                open.push_back(edge.from);
            }
        }
    }
    return has_lossy_link;
}

std::uint64_t count_abandoned(const Topology& topology, const Tally& tally) {
    std::uint64_t frames = 0;
    for (std::size_t edge = 0; edge < tally.size(); ++edge) {
        frames +=
            topology.edges[edge].lossy() ? 0 : tally[edge][static_cast<std::size_t>(Fate::receiver_gone)];
    }
    return frames;
}

}  // namespace weir
