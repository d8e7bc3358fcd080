#include "node/supervisor/lossy_ends.h"

#include <algorithm>

#include "core/branches.h"
#include "devices/device_types.h"

namespace weir {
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
        const bool records = config.devices[device].type == &recorder_type();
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
        const CounterPage& page = device.memory().page();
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

}  // namespace weir
