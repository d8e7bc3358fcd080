#include "monitoring/bottleneck.h"

#include <algorithm>

namespace weir::monitoring {
namespace {

class Search {
public:
    Search(const NodeStatus& status, const NodeStatus& before, Duration passed)
        : found(status.devices.size()), status_(status), before_(before), passed_(passed), seen_(found) {
        for (std::size_t device = 0; device < found.size(); ++device) {
            if (is_held_back(device)) {
                follow(device);
            }
        }
    }

    std::vector<bool> found;

private:
    /// A producer whose pool is nearly used up, or that has spent much of its time without credit.
    bool is_held_back(std::size_t device) const {
        const std::optional<ReadoutStatus>& pool = status_.devices[device].readout;
        return pool && pool->in_flight != 0 &&
               (pool->free_slots * 8 <= pool->slots ||
                std::ranges::any_of(status_.topology.edges, [&](const Edge& edge) {
                    return edge.from == device && !edge.lossy() &&
                           port(status_, edge).blocked - port(before_, edge).blocked > passed_ / 3;
                }));
    }

    static const PortStatus& port(const NodeStatus& status, const Edge& edge) {
        return status.devices[edge.from].outputs.at(edge.out_index);
    }

    std::uint64_t deepest_queue(std::size_t device) const {
        std::uint64_t deepest = 0;
        for (const Edge& edge : status_.topology.edges) {
            if (edge.from == device && !edge.lossy()) {
                deepest = std::max(deepest, port(status_, edge).queue_depth);
            }
        }
        return deepest;
    }

    /// Follows the deepest queue downstream. A handle stays open until the end of its chain, so a stage that
    /// has forwarded most of its handles is not the bottleneck.
    void follow(std::size_t device) {
        if (seen_[device]) {
            return;
        }
        seen_[device] = true;
        const std::uint64_t deepest = deepest_queue(device);
        const std::vector<Edge>& edges = status_.topology.edges;
        for (const Edge& edge : edges) {
            if (edge.from != device || edge.lossy() || port(status_, edge).queue_depth != deepest) {
                continue;
            }
            const std::uint64_t sharers = edges_of_socket(status_.topology, edge);
            const bool holds_frames = status_.topology.devices[edge.to].holds_frames;
            const std::uint64_t below = deepest_queue(edge.to);
            if (holds_frames ? is_held_back(edge.to) : below != 0 && 2 * sharers * below >= deepest) {
                follow(edge.to);
            } else if (sharers == 1 || has_open(edge)) {
                found[edge.to] = true;
            }
        }
    }

    /// Among several receivers, one that is alive and has nothing waiting is not the bottleneck.
    bool has_open(const Edge& edge) const {
        const PortStatus& input = status_.devices[edge.to].inputs.at(edge.in_index);
        return input.queue_depth != 0 || edge.pattern == Pattern::push || input.frames == fewest_taken(edge);
    }

    std::uint64_t fewest_taken(const Edge& edge) const {
        std::uint64_t fewest = UINT64_MAX;
        for (const Edge& other : status_.topology.edges) {
            if (other.from == edge.from && other.out_index == edge.out_index) {
                fewest = std::min(fewest, status_.devices[other.to].inputs.at(other.in_index).frames);
            }
        }
        return fewest;
    }

    const NodeStatus& status_;
    const NodeStatus& before_;
    Duration passed_;
    std::vector<bool> seen_;
};

}  // namespace

std::uint64_t edges_of_socket(const Topology& topology, const Edge& edge) {
    return static_cast<std::uint64_t>(std::ranges::count_if(topology.edges, [&edge](const Edge& other) {
        return other.from == edge.from && other.out_index == edge.out_index;
    }));
}

std::vector<bool> find_bottlenecks(const NodeStatus& status, const NodeStatus& before, Duration passed) {
    return Search(status, before, passed).found;
}

}  // namespace weir::monitoring
