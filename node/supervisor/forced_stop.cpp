#include "node/supervisor/forced_stop.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/units.h"
#include "monitoring/ledger.h"

namespace weir {
namespace {

/// Whether the frames of `from` stay in its pool until `to` has them.
bool waits_for(const Topology& topology, std::size_t from, std::size_t to) {
    return from == to || std::ranges::any_of(topology.edges, [&](const Edge& edge) {
               return edge.from == from && !edge.lossy() && waits_for(topology, edge.to, to);
           });
}

}  // namespace

std::string troubles_text(const NodeStatus& status) {
    std::string text;
    for (std::size_t i = 0; i < status.devices.size(); ++i) {
        if (!status.devices[i].trouble.empty()) {
            text += fmt::format("{} for {} ({})", text.empty() ? "" : " and", status.topology.devices[i].name,
                                status.devices[i].trouble);
        }
    }
    return text;
}

std::vector<std::string> unwritten_frames(const NodeStatus& status) {
    const Ledger ledger = make_ledger(status);
    std::vector<std::string> lines;
    for (std::size_t sink = 0; sink < status.devices.size(); ++sink) {
        const DeviceStatus& device = status.devices[sink];
        if (status.topology.devices[sink].role != Role::sink || device.state != DeviceState::failed) {
            continue;
        }
        std::uint64_t frames = 0;
        for (std::size_t i = 0; i < status.devices.size(); ++i) {
            if (status.devices[i].readout && waits_for(status.topology, i, sink)) {
                frames += status.devices[i].readout->in_flight;
            }
        }
        // A handle stays in flight until its last frame is stored, on every branch.
        const std::uint64_t stored = device.held - std::min(device.held, ledger.devices[sink].delivered);
        if (frames > stored) {
            lines.push_back(fmt::format("{}: {} frames were not written{}{}",
                                        status.topology.devices[sink].name, count_text(frames - stored),
                                        device.trouble.empty() ? "" : ": ", device.trouble));
        }
    }
    return lines;
}

}  // namespace weir
