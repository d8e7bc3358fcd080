#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "monitoring/ledger.h"

// Each device counts the hits that it stores, sends on or cuts, and these counts come back to the producer
// with the outcomes of the frames. Nobody looks into a frame that is dropped. Its hits are what is left over
// on a lane or in a stage that has dropped frames. Anywhere else, hits that are left over are an imbalance.

namespace weir::monitoring {
namespace {

/// The sender, and the position among its lanes.
using LaneId = std::pair<DeviceIndex, std::uint16_t>;

std::int64_t hit_difference(std::uint64_t one, std::uint64_t other) {
    return static_cast<std::int64_t>(one - other);
}

std::optional<std::uint64_t> own_count(const DeviceStatus& device, std::string_view name) {
    const auto found = std::ranges::find(device.counters, name, &CounterReading::name);
    return device.holding_counts && found != device.counters.end() ? std::optional(found->value)
                                                                   : std::nullopt;
}

class HitAuditor {
public:
    HitAuditor(const NodeStatus& status, const Tally& total, Ledger& ledger)
        : status_(status),
          edges_(status.topology.edges),
          total_(total),
          ledger_(ledger),
          devices_(status.devices.size()) {}

    void audit() {
        const bool any_restart = std::ranges::any_of(
            status_.devices, [](const DeviceStatus& device) { return device.restarts != 0; });
        for (std::size_t index = 0; index < devices_.size(); ++index) {
            const DeviceStatus& device = status_.devices[index];
            if (own_count(device, "decoded") ||
                (device.readout && !device.holding_counts && device.readout->hits != 0)) {
                mark_below(static_cast<DeviceIndex>(index), &Part::has_hits);
            }
        }
        if (std::ranges::none_of(devices_, &Part::has_hits)) {
            return;
        }
        for (const Edge& edge : edges_) {
            if (edge.lossy() && any_restart) {
                mark_below(edge.to, &Part::is_inexact, false);
            }
        }
        std::set<DeviceIndex> shown;
        for (std::size_t index = 0; index < devices_.size(); ++index) {
            const auto device = static_cast<DeviceIndex>(index);
            if (devices_[device].has_hits && status_.topology.devices[device].role == Role::stage) {
                ledger_.devices[device].hits_cut =
                    on_inputs(device, Fate::hits_cut) + own_count(status_.devices[device], "cut").value_or(0);
                ledger_.devices[device].hits_late = own_count(status_.devices[device], "late").value_or(0);
            }
            if (devices_[device].has_hits && is_end(device) && !shown.contains(device)) {
                const HitBranch& branch = ledger_.hits.emplace_back(sum_up_branch(device));
                shown.insert(branch.to.begin(), branch.to.end());
            }
        }
        ledger_.imbalances.insert(ledger_.imbalances.end(), imbalances_.begin(), imbalances_.end());
    }

private:
    struct Part {
        bool has_hits = false;
        /// It gets the copies of a lossy link, whose counts a restart may have raised or lowered.
        bool is_inexact = false;
    };

    /// The devices and lanes that one branch's hits pass.
    struct Ways {
        std::set<DeviceIndex> devices;
        std::set<LaneId> lanes;
    };

    struct Sums {
        HitBranch branch;
        /// The counter pages are read one after another, so during a run a part of this may be negative.
        std::int64_t in_flight = 0;
    };

    const std::string& name(DeviceIndex device) const { return status_.topology.devices[device].name; }
    bool is_end(DeviceIndex device) const {
        return std::ranges::find(edges_, device, &Edge::from) == edges_.end();
    }

    void mark_below(DeviceIndex device, bool Part::*mark, bool through_holders = true) {
        if (std::exchange(devices_[device].*mark, true) ||
            (!through_holders && status_.devices[device].holding_counts)) {
            return;
        }
        for (const Edge& edge : edges_) {
            if (edge.from == device) {
                mark_below(edge.to, mark, through_holders);
            }
        }
    }

    std::uint64_t on_edge(std::size_t edge, Fate fate) const {
        return total_[edge][static_cast<std::size_t>(fate)];
    }

    std::uint64_t on_inputs(DeviceIndex device, Fate fate) const {
        std::uint64_t sum = 0;
        for (std::size_t edge = 0; edge < edges_.size(); ++edge) {
            sum += edges_[edge].to == device ? on_edge(edge, fate) : 0;
        }
        return sum;
    }

    std::uint64_t sent_by(DeviceIndex device) const {
        const std::optional<ReadoutStatus>& readout = status_.devices[device].readout;
        return readout ? readout->hits : on_inputs(device, Fate::hits_kept);
    }

    void add_ways_to(DeviceIndex device, Ways& ways) const {
        if (!ways.devices.insert(device).second) {
            return;
        }
        for (const Edge& edge : edges_) {
            if (edge.to == device && devices_[edge.from].has_hits) {
                add_lane({edge.from, edge.lane}, ways);
            }
        }
    }

    void add_lane(LaneId lane, Ways& ways) const {
        if (!ways.lanes.insert(lane).second) {
            return;
        }
        add_ways_to(lane.first, ways);
        for (const Edge& edge : edges_) {
            if (LaneId(edge.from, edge.lane) == lane) {
                add_ways_to(edge.to, ways);
            }
        }
    }

    static std::size_t lanes_of(DeviceIndex device, const Ways& ways) {
        return static_cast<std::size_t>(std::ranges::count(ways.lanes, device, &LaneId::first));
    }

    Ways ways_to(DeviceIndex end) const {
        Ways ways;
        add_ways_to(end, ways);
        // The share of another `push` worker belongs to the same branch, wherever that worker sends it.
        for (;;) {
            const auto open = std::ranges::find_if(ways.devices, [&](DeviceIndex device) {
                return !is_end(device) && lanes_of(device, ways) == 0;
            });
            if (open == ways.devices.end()) {
                return ways;
            }
            add_lane({*open, 0}, ways);
        }
    }

    HitBranch sum_up_branch(DeviceIndex end) {
        const Ways ways = ways_to(end);
        Sums sums;
        HitBranch& branch = sums.branch;
        for (const LaneId& lane : ways.lanes) {
            add_lane_counts(lane, sums);
        }
        for (const DeviceIndex device : ways.devices) {
            const DeviceStatus& status = status_.devices[device];
            if (status.holding_counts) {
                add_holding_stage(device, *status.holding_counts, sums);
            } else if (status.readout) {
                branch.received += status.readout->hits;
            }
            if (is_end(device)) {
                branch.to.push_back(device);
                (status.sends_unconfirmed ? branch.sent : branch.stored) += sent_by(device);
            } else {
                branch.copied += (lanes_of(device, ways) - 1) * sent_by(device);
            }
        }
        branch.in_flight = static_cast<std::uint64_t>(std::max<std::int64_t>(sums.in_flight, 0));
        return branch;
    }

    void add_lane_counts(LaneId lane, Sums& sums) {
        std::uint64_t known = 0;
        bool has_drops = false;
        bool is_inexact = false;
        std::string receivers;
        for (std::size_t edge = 0; edge < edges_.size(); ++edge) {
            if (LaneId(edges_[edge].from, edges_[edge].lane) != lane) {
                continue;
            }
            known += on_edge(edge, Fate::hits_kept) + on_edge(edge, Fate::hits_cut);
            sums.branch.cut += on_edge(edge, Fate::hits_cut);
            for (const Fate fate :
                 {Fate::dead_lettered, Fate::queue_full, Fate::receiver_gone, Fate::no_subscriber}) {
                has_drops = has_drops || on_edge(edge, fate) != 0;
            }
            is_inexact = is_inexact || devices_[edges_[edge].to].is_inexact;
            receivers += (receivers.empty() ? "" : ", ") + name(edges_[edge].to);
        }
        const std::uint64_t sent = sent_by(lane.first);
        if (!explain(hit_difference(sent, known), has_drops || is_inexact ? &sums.branch.dropped : nullptr,
                     is_inexact, sums)) {
            imbalances_.insert(fmt::format("link {} -> {}: {} hits were sent, but {} have an outcome",
                                           name(lane.first), receivers, sent, known));
        }
    }

    void add_holding_stage(DeviceIndex device, const HoldingCounts& counts, Sums& sums) {
        const DeviceStatus& status = status_.devices[device];
        HitBranch& branch = sums.branch;
        const std::uint64_t delivered = on_inputs(device, Fate::hits_kept);
        // A frame may be taken, and its completion then be lost with its sender.
        const bool is_inexact = devices_[device].is_inexact;
        const bool may_take_more = is_inexact || on_inputs(device, Fate::receiver_gone) != 0;
        if (!explain(hit_difference(delivered, counts.hits),
                     is_inexact || counts.count(ReleaseReason::repeated) != 0 ? &branch.repeated : nullptr,
                     may_take_more, sums)) {
            imbalances_.insert(fmt::format("device '{}': {} hits were delivered to it, but it took {}",
                                           name(device), delivered, counts.hits));
        }

        const std::optional<std::uint64_t> decoded = own_count(status, "decoded");
        const std::optional<std::uint64_t> cut = own_count(status, "cut");
        const std::optional<std::uint64_t> late = own_count(status, "late");
        branch.decoded += decoded.value_or(0);
        branch.cut += cut.value_or(0);
        branch.late += late.value_or(0);
        const std::uint64_t had = counts.hits + decoded.value_or(0);
        const std::uint64_t known = sent_by(device) + cut.value_or(0) + late.value_or(0);
        const bool has_drops = counts.count(ReleaseReason::late) + counts.count(ReleaseReason::evicted) +
                                   counts.count(ReleaseReason::malformed) +
                                   own_count(status, "oversized_rows").value_or(0) !=
                               0;
        // A stage that knows nothing of hits has chosen not to send on those that it kept.
        std::uint64_t* const reason = has_drops                                       ? &branch.dropped
                                      : !decoded && !cut && !late && status_.complete ? &branch.cut
                                                                                      : nullptr;
        if (!explain(hit_difference(had, known), reason, false, sums)) {
            imbalances_.insert(fmt::format("device '{}': it had {} hits, but {} were sent on, cut or late",
                                           name(device), had, known));
        }
    }

    /// Books the hits that are left over under `reason`, if there is one. Returns false for an imbalance.
    bool explain(std::int64_t left, std::uint64_t* reason, bool may_be_negative, Sums& sums) const {
        if (left > 0 && reason != nullptr) {
            *reason += static_cast<std::uint64_t>(left);
        } else if (!status_.complete) {
            sums.in_flight += left;
        } else if (left < 0 && may_be_negative) {
            sums.branch.copied += static_cast<std::uint64_t>(-left);
        } else {
            return left == 0;
        }
        return true;
    }

    const NodeStatus& status_;
    const std::vector<Edge>& edges_;
    const Tally& total_;
    Ledger& ledger_;
    std::vector<Part> devices_;
    /// A lane that is part of several branches is named once.
    std::set<std::string> imbalances_;
};

}  // namespace

std::array<std::pair<std::string_view, std::uint64_t>, 10> HitBranch::counts() const {
    return {{{"decoded", decoded},
             {"received", received},
             {"copied", copied},
             {"stored", stored},
             {"cut", cut},
             {"late", late},
             {"sent", sent},
             {"dropped", dropped},
             {"repeated", repeated},
             {"in_flight", in_flight}}};
}

std::string ends_label(const Topology& topology, const HitBranch& branch) {
    std::string label;
    for (const DeviceIndex end : branch.to) {
        label += (label.empty() ? "" : ",") + topology.devices[end].name;
    }
    return label;
}

void audit_hits(const NodeStatus& status, const Tally& total, Ledger& ledger) {
    HitAuditor(status, total, ledger).audit();
}

}  // namespace weir::monitoring
