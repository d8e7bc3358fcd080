#include "node/supervisor/stop_order.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/options/units.h"
#include "core/outcome.h"
#include "monitoring/ledger.h"

namespace weir::node {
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

StopOrder::StopOrder(const NodeConfig& config) : config_(config), upstream_(config.devices.size()) {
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

bool StopOrder::is_due(DeviceIndex device, bool stopping, const IsOver& is_over) const {
    if (stopping) {
        return std::ranges::all_of(upstream_[device], is_over);
    }
    const MessagePeers& peers = config_.devices[device].peers;
    const bool starved =
        !peers.senders.empty() && !peers.hears_outside && std::ranges::all_of(peers.senders, is_over);
    // A device that only publishes may have work of its own for what it receives.
    const bool has_other_work = !peers.needs_receivers && (peers.hears_outside || !peers.senders.empty());
    return starved || (is_deserted(device, is_over) && !has_other_work);
}

bool StopOrder::is_deserted(DeviceIndex device, const IsOver& is_over) const {
    const MessagePeers& peers = config_.devices[device].peers;
    return !peers.receivers.empty() && !peers.tells_outside && std::ranges::all_of(peers.receivers, is_over);
}

namespace {

constexpr Duration troubled_patience = 1s;
constexpr Duration usual_patience = 5s;

}  // namespace

LossyEnds::LossyEnds(const NodeConfig& config) : drain_(config.supervision.drain) {
    const Topology& topology = config.topology;
    for (DeviceIndex device = 0; device < static_cast<DeviceIndex>(topology.devices.size()); ++device) {
        if (topology.devices[device].role != Role::sink || !is_on_lossy_branch(topology, device)) {
            continue;
        }
        drain_ = std::max<Duration>(drain_, usual_patience + 1s);
        // A healthy disk may need long for the last sync, and a recorder says so when its disk fails.
        const bool records = config.devices[device].type->records;
        Sink& sink = sinks_.emplace_back(Sink{device, {}, records ? drain_ - 1s : usual_patience});
        for (const Edge& edge : topology.edges) {
            if (edge.lossy() && (edge.to == device ||
                                 std::ranges::count(devices_behind(topology, edge.to, true), device) != 0)) {
                sink.senders.push_back(edge.from);
            }
        }
    }
}

std::vector<DeviceIndex> LossyEnds::find_stuck(std::span<const std::unique_ptr<SupervisedDevice>> devices,
                                               const AssessmentFeed& assessments, Duration passed) {
    std::vector<DeviceIndex> stuck;
    for (Sink& sink : sinks_) {
        const SupervisedDevice& device = *devices[sink.device];
        const runtime::CounterPage& page = device.memory().page();
        const bool moved = std::exchange(sink.progress, page.progress.get()) != page.progress.get();
        const bool is_due = !device.over() && std::ranges::all_of(sink.senders, [&](DeviceIndex sender) {
            return devices[sender]->has_sent_all();
        });
        sink.stalled = is_due && !moved && !assessments.is_waiting(sink.device) ? sink.stalled + passed : 0ns;
        if (sink.stalled > sink.patience ||
            (sink.stalled > troubled_patience && !page.trouble.get().empty())) {
            stuck.push_back(sink.device);
        }
    }
    return stuck;
}

namespace {

/// Whether the frames of `from` stay in its pool until `to` has them.
bool waits_for(const Topology& topology, std::size_t from, std::size_t to) {
    return from == to || std::ranges::any_of(topology.edges, [&](const Edge& edge) {
               return edge.from == from && !edge.lossy() && waits_for(topology, edge.to, to);
           });
}

bool has_ended(const monitoring::DeviceStatus& device) {
    return device.state == monitoring::DeviceState::finished ||
           device.state == monitoring::DeviceState::failed;
}

bool holds_frames(const monitoring::DeviceStatus& device) {
    return !has_ended(device) && std::ranges::any_of(device.inputs, [](const monitoring::PortStatus& input) {
        return input.queue_depth != 0;
    });
}

/// Why a device may be what a stop waits for, with the strongest reason last.
enum class Suspicion { over, recorder, other, holds_frames, has_trouble, holds_frames_and_has_trouble };

Suspicion suspicion_of(const monitoring::NodeStatus& status, std::size_t index) {
    const monitoring::DeviceStatus& device = status.devices[index];
    if (has_ended(device)) {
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

std::vector<DeviceIndex> find_stuck_devices(const monitoring::NodeStatus& status) {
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

std::string troubles_text(const monitoring::NodeStatus& status) {
    std::string text;
    for (std::size_t i = 0; i < status.devices.size(); ++i) {
        if (!status.devices[i].trouble.empty()) {
            text += fmt::format("{} for {} ({})", text.empty() ? "" : " and", status.topology.devices[i].name,
                                status.devices[i].trouble);
        }
    }
    return text;
}

std::vector<std::string> unwritten_frames(const monitoring::NodeStatus& status) {
    const monitoring::Ledger ledger = monitoring::make_ledger(status);
    std::vector<std::string> lines;
    for (std::size_t sink = 0; sink < status.devices.size(); ++sink) {
        const monitoring::DeviceStatus& device = status.devices[sink];
        if (status.topology.devices[sink].role != Role::sink ||
            device.state != monitoring::DeviceState::failed) {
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

}  // namespace weir::node
