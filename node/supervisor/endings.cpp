#include "node/supervisor/endings.h"

#include <algorithm>

namespace weir {
namespace {

/// For each device, whether its frames or messages can reach `goal`.
std::vector<bool> reaching(const NodeConfig& config, DeviceIndex goal) {
    std::vector<bool> reaches(config.devices.size());
    for (std::vector<DeviceIndex> open{goal}; !open.empty();) {
        const DeviceIndex device = open.back();
        open.pop_back();
        if (reaches[device]) {
            continue;
        }
        reaches[device] = true;
        const std::vector<DeviceIndex>& senders = config.devices[device].peers.senders;
        open.insert(open.end(), senders.begin(), senders.end());
        for (const Edge& edge : config.topology.edges) {
            if (edge.to == device) {
                open.push_back(edge.from);
            }
        }
    }
    return reaches;
}

}  // namespace

Endings::Endings(const NodeConfig& config) : config_(config), upstream_(config.devices.size()) {
    const auto count = static_cast<DeviceIndex>(config.devices.size());
    std::vector<std::vector<bool>> reaches;
    for (DeviceIndex device = 0; device < count; ++device) {
        reaches.push_back(reaching(config, device));
    }
    for (DeviceIndex device = 0; device < count; ++device) {
        for (DeviceIndex other = 0; other < count && !config.devices[device].peers.senders.empty(); ++other) {
            if (reaches[device][other] && !reaches[other][device]) {
                upstream_[device].push_back(other);
            }
        }
    }
}

bool Endings::is_due(DeviceIndex device, bool stopping, const IsOver& is_over) const {
    if (stopping) {
        return std::ranges::all_of(upstream_[device], is_over);
    }
    const MessagePeers& peers = config_.devices[device].peers;
    const bool starved =
        !peers.senders.empty() && !peers.hears_outside && std::ranges::all_of(peers.senders, is_over);
    // One that only publishes may have work of its own for what it receives.
    const bool has_other_work = !peers.needs_receivers && (peers.hears_outside || !peers.senders.empty());
    return starved || (is_deserted(device, is_over) && !has_other_work);
}

bool Endings::is_deserted(DeviceIndex device, const IsOver& is_over) const {
    const MessagePeers& peers = config_.devices[device].peers;
    return !peers.receivers.empty() && !peers.tells_outside && std::ranges::all_of(peers.receivers, is_over);
}

}  // namespace weir
