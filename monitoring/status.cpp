#include "monitoring/status.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <tuple>

namespace weir::monitoring {

std::string_view to_text(DeviceState state) {
    constexpr std::array names = {"starting", "running", "draining", "restarting",
                                  "finished", "failed",  "idle"};
    return names.at(static_cast<std::size_t>(state));
}

std::string_view to_text(NodeState state) {
    constexpr std::array names = {"starting", "running", "draining", "finished", "idle", "paused"};
    return names.at(static_cast<std::size_t>(state));
}

bool FailOn::has(std::string_view word) const {
    return std::ranges::find(words, word) != words.end();
}

std::uint64_t edges_of_socket(const Topology& topology, const Edge& edge) {
    return static_cast<std::uint64_t>(std::ranges::count_if(topology.edges, [&edge](const Edge& other) {
        return other.from == edge.from && other.out_index == edge.out_index;
    }));
}

bool is_overflow(const SourceCounts& counts) {
    return (counts.flags & SourceCounts::is_overflow) != 0;
}

bool has_sequence(const SourceCounts& counts) {
    return (counts.flags & SourceCounts::has_sequence) != 0 && !is_overflow(counts);
}

std::string source_label(const NamedSource& source) {
    if (is_overflow(source.counts)) {
        return "overflow";
    }
    if (!source.counts.address().empty()) {
        return "address=" + source.counts.address().text();
    }
    std::string label;
    for (std::size_t i = 0; i < source.fields.size(); ++i) {
        label += fmt::format("{}{}={}", i == 0 ? "" : ",", source.fields[i], source.counts.id.at(i));
    }
    return label;
}

Duration idle_time(const SourceCounts& counts, WallTime time) {
    return Duration(time - std::min(time, counts.last_arrival));
}

std::uint64_t source_total(const DeviceStatus& device, std::uint64_t SourceCounts::*count) {
    std::uint64_t total = 0;
    if (device.readout) {
        for (const NamedSource& source : device.readout->sources) {
            total += has_sequence(source.counts) ? source.counts.*count : 0;
        }
    }
    return total;
}

void sort_sources(std::vector<NamedSource>& sources) {
    const auto key = [](const NamedSource& source) {
        auto id = source.counts.id;
        if (!source.counts.address().empty()) {
            // Sort addresses with their first byte as the most significant.
            id = {__builtin_bswap64(id[0]), __builtin_bswap64(id[1])};
        }
        return std::tuple(std::string_view(source.device), is_overflow(source.counts), id);
    };
    std::stable_sort(sources.begin(), sources.end(),
                     [&](const NamedSource& a, const NamedSource& b) { return key(a) < key(b); });
}

std::vector<NamedSource> all_sources(const NodeStatus& status) {
    std::vector<NamedSource> sources;
    for (const DeviceStatus& device : status.devices) {
        if (device.readout) {
            sources.insert(sources.end(), device.readout->sources.begin(), device.readout->sources.end());
        }
    }
    sort_sources(sources);
    return sources;
}

}  // namespace weir::monitoring
