#include "node/supervisor/forced_stop.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/options/units.h"
#include "monitoring/ledger.h"

namespace weir {
namespace {

/// Whether the frames of `from` stay in its pool until `to` has them.
bool waits_for(const Topology& topology, std::size_t from, std::size_t to) {
    return from == to || std::ranges::any_of(topology.edges, [&](const Edge& edge) {
               return edge.from == from && !edge.lossy() && waits_for(topology, edge.to, to);
           });
}

bool is_over(const DeviceStatus& device) {
    return device.state == DeviceState::finished || device.state == DeviceState::failed;
}

bool holds_frames(const DeviceStatus& device) {
    return !is_over(device) &&
           std::ranges::any_of(device.inputs, [](const PortStatus& input) { return input.queue_depth != 0; });
}

/// Why a device may be what a stop waits for, with the strongest reason last.
enum class Suspicion { over, recorder, other, holds_frames, has_trouble, holds_frames_and_has_trouble };

Suspicion suspicion_of(const NodeStatus& status, std::size_t index) {
    const DeviceStatus& device = status.devices[index];
    if (is_over(device)) {
        return Suspicion::over;
    }
    // A stage holds frames for as long as its receivers do, through no fault of its own.
    const bool holds =
        holds_frames(device) && std::ranges::none_of(status.topology.edges, [&](const Edge& edge) {
            return edge.from == index && !edge.lossy() && holds_frames(status.devices[edge.to]);
        });
    // A readout's trouble is with its board or its format, which keeps no frame from draining.
    if (!device.trouble.empty() && !device.has_board) {
        return holds ? Suspicion::holds_frames_and_has_trouble : Suspicion::has_trouble;
    }
    if (holds) {
        return Suspicion::holds_frames;
    }
    return device.disks.empty() ? Suspicion::other : Suspicion::recorder;
}

}  // namespace

std::vector<DeviceIndex> find_stuck_devices(const NodeStatus& status) {
    std::vector<DeviceIndex> stuck;
    Suspicion strongest = Suspicion::recorder;
    for (std::size_t index = 0; index < status.devices.size(); ++index) {
        const Suspicion suspicion = suspicion_of(status, index);
        if (suspicion > strongest) {
            strongest = suspicion;
            stuck.clear();
        }
        if (suspicion == strongest) {
            stuck.push_back(static_cast<DeviceIndex>(index));
        }
    }
    return stuck;
}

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
        std::uint64_t frames = ledger.devices[sink].unwanted_drops();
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
