#include <fmt/core.h>

#include <algorithm>

#include "core/options/make_value.h"
#include "core/options/units.h"
#include "core/text.h"
#include "node/config/expansion.h"
#include "node/config/node_config.h"
#include "node/config/schema.h"

namespace weir::node {
namespace {

ByteCount largest_slot(const std::vector<runtime::Upstream>& kinds) {
    return kinds.empty() ? 0 : std::ranges::max(kinds, {}, &runtime::Upstream::slot_size).slot_size;
}

/// The kinds of frames that a device sends, once the flow is traced.
std::vector<runtime::Upstream> sent_by(const DeviceConfig& device) {
    const runtime::Product& product = device.product;
    if (device.readout || product.kind == runtime::Product::Kind::derived) {
        runtime::Upstream kind{device.name, device.pool()->format, device.pool()->slot_size};
        if (device.is_gateway()) {
            const Value& senders = device.channels.sockets.front().keys["senders"];
            kind.senders = senders.is_null() ? 1 : std::max<std::uint64_t>(senders.as_count(), 1);
        }
        return {kind};
    }
    std::vector<runtime::Upstream> kinds = device.upstream;
    std::erase_if(kinds, [](const runtime::Upstream& kind) { return kind.side; });
    for (runtime::Upstream& kind : kinds) {
        kind.format = product.format.value_or(kind.format);
        kind.packed |= product.kind == runtime::Product::Kind::packed;
        if (product.kind != runtime::Product::Kind::same) {
            kind.slot_size = device.holding ? device.holding->pool.slot_size : product.longest;
        }
    }
    return kinds;
}

void add_once(std::vector<runtime::Upstream>& known, const runtime::Upstream& kind) {
    const auto found = std::ranges::find_if(known, [&](const runtime::Upstream& other) {
        return other.device == kind.device && other.packed == kind.packed && other.side == kind.side &&
               &other.format.layout() == &kind.format.layout();
    });
    if (found == known.end()) {
        known.push_back(kind);
    } else {
        found->slot_size = std::max(found->slot_size, kind.slot_size);
    }
}

void plan_device(DeviceConfig& device) {
    const runtime::DeviceType& type = *device.type;
    if (!type.takes_packed && std::ranges::any_of(device.upstream, &runtime::Upstream::packed)) {
        device.options.fail(
            fmt::format("device {} would get compressed frames, which a {} cannot read: put it before the "
                        "'compress' stage",
                        in_quotes(device.name), type.name));
    }
    if (type.check != nullptr) {
        type.check(device.options, device.upstream);
    }
    if (type.product != nullptr) {
        device.product = type.product(device.options, device.upstream);
    }
    if (type.kind == runtime::DeviceKind::holding_stage) {
        device.holding = runtime::plan_holding_stage(device.options, device.product, device.upstream);
    } else if (device.product.kind != runtime::Product::Kind::same) {
        const ByteCount slot = largest_slot(device.upstream);
        device.product.longest =
            std::max(device.product.longest,
                     device.product.longest == 0 ? std::min(2 * slot + mib / 4, 2 * gib) : slot);
    }
}

/// The length of the longest frame of that kind, as far as its format or its board's driver states it.
ByteCount known_longest(const NodeConfig& config, const runtime::Upstream& kind) {
    const auto origin = std::ranges::find(config.devices, kind.device, &DeviceConfig::name);
    if (origin == config.devices.end() || !origin->has_board() ||
        &origin->readout->format.layout() != &kind.format.layout()) {
        // A stage states only how long its frames could get.
        return kind.format.length() == format::Format::Length::fixed ? kind.format.longest() : 0;
    }
    return std::max(origin->readout->needs.longest,
                    kind.format.longest_is_stated() ? kind.format.longest() : 0);
}

void trace(NodeConfig& config, DeviceIndex index, std::vector<bool>& done) {
    if (done[index]) {
        return;
    }
    done[index] = true;
    DeviceConfig& device = config.devices[index];
    for (const Edge& edge : config.topology.edges) {
        if (edge.to == index) {
            trace(config, edge.from, done);
            for (runtime::Upstream kind : sent_by(config.devices[edge.from])) {
                kind.side = edge.side;
                add_once(device.upstream, kind);
            }
        }
    }
    plan_device(device);
    if (device.type->check_frame_size != nullptr) {
        for (const runtime::Upstream& kind : device.upstream) {
            device.type->check_frame_size(device.options, kind.device, known_longest(config, kind));
        }
    }
}

/// Follows the frames down a topology that has no cycle. Fills in each device's `upstream`, `product` and
/// `holding`, and runs its type's own checks. Throws UsageError with the place.
void trace_flow(NodeConfig& config) {
    std::vector<bool> done(config.devices.size());
    for (std::size_t index = 0; index < done.size(); ++index) {
        trace(config, static_cast<DeviceIndex>(index), done);
    }
}

/// A merge by time must see each input's next handle, so branches that meet again need credit to run ahead.
constexpr std::uint32_t deterministic_queue = 16384;

/// For each device that can reach `goal`, the next device on a way there. `goal` leads to itself.
std::vector<std::optional<DeviceIndex>> ways_to(const Topology& topology, DeviceIndex goal) {
    std::vector<std::optional<DeviceIndex>> next(topology.devices.size());
    next[goal] = goal;
    for (std::vector<DeviceIndex> open{goal}; !open.empty();) {
        const DeviceIndex device = open.back();
        open.pop_back();
        for (const Edge& edge : topology.edges) {
            if (edge.to == device && !next[edge.from]) {
                next[edge.from] = device;
                open.push_back(edge.from);
            }
        }
    }
    return next;
}

/// The enumerators are in the order of the schema's choices.
template <class Enum>
Enum read_choice(const Value& link, std::string_view key) {
    const auto& choices = link_choices(key);
    if (link[key].is_null()) {
        return {};
    }
    return static_cast<Enum>(std::find(choices.begin(), choices.end(), link[key].as_text()) -
                             choices.begin());
}

class EdgeMaker {
public:
    explicit EdgeMaker(NodeConfig& config)
        : config_(config), topology_(config.topology), lanes_(config.devices.size()) {}

    void add(const Route& route) {
        const Value& link = route.keys;
        Edge edge{.from = route.from.device,
                  .out_index = route.from.port,
                  .pattern = read_choice<Pattern>(link, "pattern"),
                  .when_full = read_choice<WhenFull>(link, "when_full"),
                  .queue = static_cast<std::uint32_t>(link["queue"].as_count())};
        if (std::ranges::any_of(route.to,
                                [this](End to) { return config_.devices[to.device].type->never_blocks; }) &&
            !edge.lossy()) {
            link.fail(
                "a link to a tap is lossy, so that it never slows the run: leave 'when_full' out, and give "
                "the tap a link of its own");
        }
        if (link.has("buffer") && !edge.lossy()) {
            link["buffer"].fail("only a lossy link has a 'buffer': set 'when_full', or leave it out");
        }
        if (config_.deterministic) {
            edge.when_full = WhenFull::block;
            edge.queue = std::max(edge.queue, deterministic_queue);
        }
        for (const End& to : route.to) {
            edge.to = to.device;
            edge.in_index = to.port;
            edge.side = to.side;
            // The workers of one stage share a lane, whatever the link's pattern.
            const std::size_t replica = config_.devices[to.device].replica;
            if (&to == route.to.data() || (edge.pattern == Pattern::pub && replica <= 1)) {
                edge.lane = lanes_[edge.from]++;
            }
            // A gateway holds the handles of a whole message, and each may have a single frame.
            const Value& parts = config_.devices[to.device].options["frames_per_message"];
            Edge sized = edge;
            sized.pattern = replica != 0 ? Pattern::push : edge.pattern;
            sized.queue =
                std::max(edge.queue, parts.is_null() ? 0 : static_cast<std::uint32_t>(parts.as_count()));
            add_edge(sized, link);
        }
    }

    void finish() {
        check_cycles();
        check_ends();
        trace_flow(config_);
        check_shares();
        for (std::size_t i = 0; i < topology_.edges.size(); ++i) {
            if (topology_.edges[i].lossy()) {
                size_buffer(topology_.edges[i], links_[i]["buffer"]);
            }
        }
    }

private:
    std::string name(DeviceIndex device) const { return in_quotes(topology_.devices[device].name); }

    void add_edge(const Edge& edge, const Value& link) {
        if (topology_.edges.size() == max_edges) {
            link.fail(
                fmt::format("the links join more than {} pairs of devices, which is the limit", max_edges));
        }
        for (const Edge& other : topology_.edges) {
            if (other.from == edge.from && other.to == edge.to && other.side == edge.side) {
                link.fail(fmt::format("{} is linked to {} twice", name(edge.from), name(edge.to)));
            }
        }
        topology_.edges.push_back(edge);
        links_.push_back(link);
    }

    void check_cycles() const {
        std::vector<std::vector<std::optional<DeviceIndex>>> ways(topology_.devices.size());
        // Search from the end, because the last link of a cycle is the likeliest mistake.
        for (std::size_t i = topology_.edges.size(); i-- != 0;) {
            const Edge& edge = topology_.edges[i];
            auto& next = ways[edge.from];
            if (next.empty()) {
                next = ways_to(topology_, edge.from);
            }
            if (!next[edge.to]) {
                continue;
            }
            std::string cycle = name(edge.from);
            for (DeviceIndex at = edge.to; at != edge.from; at = *next[at]) {
                cycle += " -> " + name(at);
            }
            links_[i].fail(fmt::format("the links form a cycle: {} -> {}", cycle, name(edge.from)));
        }
    }

    void check_ends() const {
        for (std::size_t i = 0; i < config_.devices.size(); ++i) {
            const DeviceConfig& device = config_.devices[i];
            const runtime::DeviceType& type = *device.type;
            if (type.role == Role::service) {
                continue;
            }
            if (type.role != Role::readout && device.inputs.empty()) {
                device.options.fail(fmt::format("device {} has no input: add a link to it, or remove it",
                                                in_quotes(device.name)));
            }
            if (type.role != Role::sink && !type.output_optional && device.outputs.empty()) {
                device.options.fail(
                    fmt::format("device {} has no output: add a link from it, to a 'discard' if "
                                "its frames are not wanted",
                                in_quotes(device.name)));
            }
        }
    }

    /// A stage that joins frames would make broken images or slices of a worker's share.
    void check_shares() const {
        const std::vector<Edge>& edges = topology_.edges;
        for (DeviceIndex device = 0; device < static_cast<DeviceIndex>(config_.devices.size()); ++device) {
            if (config_.devices[device].product.kind != runtime::Product::Kind::derived) {
                continue;
            }
            const auto ways = ways_to(topology_, device);
            // The edges of a lane lie together.
            for (std::size_t i = 1; i < edges.size(); ++i) {
                const Edge& one = edges[i - 1];
                const Edge& other = edges[i];
                if (one.from == other.from && one.lane == other.lane &&
                    ways[one.to].has_value() != ways[other.to].has_value()) {
                    links_[i].fail(fmt::format(
                        "device {} joins frames and must see them all, but this 'push' link gives it only a "
                        "share: put the workers behind it, or link each of them to it",
                        name(device)));
                }
            }
        }
    }

    void size_buffer(Edge& edge, const Value& stated) const {
        const ByteCount slot = largest_slot(sent_by(config_.devices[edge.from]));
        if (stated.is_null()) {
            edge.buffer = std::max(edge.buffer, 3 * slot);
            return;
        }
        const ByteCount least = 2 * slot + mib;
        if (stated.as_size() < least) {
            stated.fail(
                fmt::format("a buffer of {} is too small: two slots of {} and their tables need {} KiB",
                            size_text(stated.as_size()), size_text(slot), least / kib));
        }
        edge.buffer = round_up(stated.as_size(), page_size);
    }

    NodeConfig& config_;
    Topology& topology_;
    /// The number of lanes that each device has so far.
    std::vector<std::uint16_t> lanes_;
    /// The entry that made each edge.
    std::vector<Value> links_;
};

}  // namespace

void make_topology(std::span<const Route> routes, NodeConfig& config) {
    for (const DeviceConfig& device : config.devices) {
        config.topology.devices.push_back(
            {device.name, device.type->role, device.type->kind == runtime::DeviceKind::holding_stage});
    }
    EdgeMaker maker(config);
    for (const Route& route : routes) {
        maker.add(route);
    }
    maker.finish();
}

DeviceIndex find_device(const Topology& topology, const Value& name) {
    const std::vector<std::string_view> names = names_of(topology.devices, &Topology::Device::name);
    const auto found = std::ranges::find(names, name.as_text());
    if (found == names.end()) {
        name.fail(fmt::format("unknown device {}{}", name.describe(), suggestion(name.as_text(), names)));
    }
    return static_cast<DeviceIndex>(found - names.begin());
}

}  // namespace weir::node
