#include "node/config/flow.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "devices/device_types.h"
#include "devices/sinks/kafka/kafka.h"

namespace weir {
namespace {

void add_once(std::vector<Upstream>& known, const Upstream& kind) {
    const auto found = std::ranges::find_if(known, [&](const Upstream& other) {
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
    const DeviceType& type = *device.type;
    if (!type.takes_packed && std::ranges::any_of(device.upstream, &Upstream::packed)) {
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
    if (type.make_collector != nullptr) {
        device.collector = plan_collector(device.options, device.product, device.upstream);
    } else if (device.product.kind != Product::Kind::same) {
        const ByteCount slot = largest_slot(device.upstream);
        device.product.longest =
            std::max(device.product.longest,
                     device.product.longest == 0 ? std::min(2 * slot + mib / 4, 2 * gib) : slot);
    }
}

/// The length of the longest frame of that kind, as far as its format or its board's driver states it.
ByteCount known_longest(const NodeConfig& config, const Upstream& kind) {
    const auto origin = std::ranges::find(config.devices, kind.device, &DeviceConfig::name);
    if (origin == config.devices.end() || !origin->has_board() ||
        &origin->readout->format.layout() != &kind.format.layout()) {
        // A stage states only how long its frames could get.
        return kind.format.length() == Format::Length::fixed ? kind.format.longest() : 0;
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
            for (Upstream kind : sent_by(config.devices[edge.from])) {
                kind.side = edge.side;
                add_once(device.upstream, kind);
            }
        }
    }
    plan_device(device);
    if (device.type == &kafka_type()) {
        for (const Upstream& kind : device.upstream) {
            check_kafka_frame_size(device.options, kind.device, known_longest(config, kind));
        }
    }
}

}  // namespace

ByteCount largest_slot(const std::vector<Upstream>& kinds) {
    return kinds.empty() ? 0 : std::ranges::max(kinds, {}, &Upstream::slot_size).slot_size;
}

std::vector<Upstream> sent_by(const DeviceConfig& device) {
    const Product& product = device.product;
    if (device.readout || product.kind == Product::Kind::derived) {
        Upstream kind{device.name, device.pool()->format, device.pool()->slot_size};
        if (device.is_gateway()) {
            const Value& senders = device.channels.sockets.front().keys["senders"];
            kind.senders = senders.is_null() ? 1 : std::max<std::uint64_t>(senders.as_count(), 1);
        }
        return {kind};
    }
    std::vector<Upstream> kinds = device.upstream;
    std::erase_if(kinds, [](const Upstream& kind) { return kind.side; });
    for (Upstream& kind : kinds) {
        kind.format = product.format.value_or(kind.format);
        kind.packed |= product.kind == Product::Kind::packed;
        if (product.kind != Product::Kind::same) {
            kind.slot_size = device.collector ? device.collector->pool.slot_size : product.longest;
        }
    }
    return kinds;
}

void trace_flow(NodeConfig& config) {
    std::vector<bool> done(config.devices.size());
    for (std::size_t index = 0; index < done.size(); ++index) {
        trace(config, static_cast<DeviceIndex>(index), done);
    }
}

}  // namespace weir
