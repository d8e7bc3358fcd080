#include "cli/doctor/demand.h"

#include <algorithm>
#include <map>

#include "cli/doctor/attachment.h"
#include "cli/doctor/host_files.h"
#include "core/error.h"
#include "drivers/sim/generator.h"
#include "drivers/sim/pacer.h"

namespace weir::doctor {
namespace {

double line_rate(const DeviceConfig& device) {
    constexpr double megabit = 1e6 / 8;
    try {
        const std::vector<std::string> names = interfaces_of(device);
        const auto speed =
            names.size() == 1 ? number_in("/sys/class/net/" + names[0] + "/speed") : std::nullopt;
        return static_cast<double>(speed.value_or(0)) * megabit;
    } catch (const Error&) {
        // check_network() reports that.
        return 0;
    }
}

Demand readout_demand(const NodeConfig& config, DeviceIndex index) {
    const DeviceConfig& device = config.devices[index];
    const StopAfter& stop = config.stop_after;
    std::uint64_t frames =
        stop.device.value_or(index) == index ? stop.frames.value_or(UINT64_MAX) : UINT64_MAX;
    const Format format = Format::parse(device.options["format"]);
    double frame = format.length() == Format::Length::fixed ? static_cast<double>(format.longest()) : 0;
    Demand demand;
    if (const Value& options = device.options["driver"]; driver_of(device) == "sim") {
        if (options.has("generate")) {
            const auto generated = sim::GeneratorSettings::parse(options["generate"]);
            frame = static_cast<double>(generated.size);
            frames = std::min(frames, generated.frames);
        }
        const auto pace = sim::Pace::parse(options["rate"]);
        demand.rate = pace.per_second * (pace.kind == sim::Pace::Kind::frames ? frame : 1);
    }
    demand.total = frames == UINT64_MAX ? 0 : frame * static_cast<double>(frames);
    if (stop.duration) {
        // Whichever limit comes first. Without a rate, that cannot be told.
        const double by_time = demand.rate * to_seconds(*stop.duration);
        demand.total = demand.total == 0 ? by_time : std::min(demand.total, by_time);
    }
    if (demand.rate == 0) {
        demand.rate = line_rate(device);
        demand.is_line_rate = demand.rate != 0;
    }
    return demand;
}

/// What reaches `device` for certain: a filter, a lossy link or a shared lane may pass any part of its input.
Demand arriving_at(const NodeConfig& config, DeviceIndex device, std::map<DeviceIndex, Demand>& known) {
    if (const auto found = known.find(device); found != known.end()) {
        return found->second;
    }
    Demand sum;
    const std::vector<Edge>& edges = config.topology.edges;
    for (const Edge& edge : edges) {
        const auto shares_lane = [&](const Edge& other) {
            return other.from == edge.from && other.lane == edge.lane;
        };
        if (edge.to != device || edge.lossy() || std::ranges::count_if(edges, shares_lane) != 1) {
            continue;
        }
        const DeviceConfig& sender = config.devices[edge.from];
        const bool forwards_all = sender.type->name == "relay" || sender.type->name == "verify";
        const Demand part = !driver_of(sender).empty() ? readout_demand(config, edge.from)
                            : forwards_all             ? arriving_at(config, edge.from, known)
                                                       : Demand();
        sum = {sum.rate + part.rate, sum.total + part.total, sum.is_line_rate || part.is_line_rate};
    }
    return known[device] = sum;
}

}  // namespace

Demand demand_on(const Patient& patient, DeviceIndex recorder) {
    std::map<DeviceIndex, Demand> known;
    Demand demand = arriving_at(patient.config, recorder, known);
    if (patient.rate) {
        demand.rate = *patient.rate;
        demand.is_line_rate = false;
        if (const auto& duration = patient.config.stop_after.duration;
            duration && !patient.config.stop_after.frames) {
            demand.total = demand.rate * to_seconds(*duration);
        }
    }
    return demand;
}

}  // namespace weir::doctor
