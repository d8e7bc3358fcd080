#include "node/supervisor/launch_order.h"

#include <algorithm>

#include "core/copy.h"

namespace weir::node {

NodeConfig between_runs(NodeConfig config) {
    config.topology.edges.clear();
    config.stop_after = {};
    config.deterministic = false;
    for (DeviceConfig& device : config.devices) {
        if (device.readout) {
            device.readout->open_wrapped = nullptr;
        }
    }
    return config;
}

Value placement_of(const DeviceConfig& device) {
    Value placement;
    Value& cpus = placement.set("cpus", Value::list());
    for (const unsigned cpu : device.cpus) {
        cpus.push(cpu);
    }
    if (device.numa) {
        placement.set("numa", *device.numa);
    }
    placement.set("pool", device.pool() != nullptr ? device.pool()->memory() : 0);
    return placement;
}

SharedMemory write_order(const LaunchOrder& order) {
    Value document;
    document.set("configuration", order.configuration);
    document.set("folder", order.folder);
    document.set("instance", order.instance);
    document.set("has_board", order.has_board);
    document.set("stays", order.stays);
    document.set("between_runs", order.between_runs);
    document.set("device", order.device);
    document.set("run", order.run);
    document.set("generation", order.generation);
    document.set("stream", order.stream);
    document.set("dead_letter_directory", order.dead_letter_directory);
    Value suspects = Value::list();
    for (const runtime::Suspect& suspect : order.suspects) {
        Value& entry = suspects.push(Value::map());
        entry.set("stream", suspect.stream);
        entry.set("first", suspect.first);
        entry.set("count", suspect.count);
        entry.set("condemned", suspect.condemned);
    }
    document.set("suspects", std::move(suspects));
    Value& pools = document.set("pools", Value::list());
    for (const std::uint32_t generation : order.pools) {
        pools.push(generation);
    }
    const std::string text = to_json(document);
    SharedMemory memory = SharedMemory::create("order", text.size() + 1);
    copy_bytes(text_bytes(text), memory.bytes().data());
    return memory;
}

LaunchOrder read_order(Fd memory) {
    const SharedMemory mapped = SharedMemory::open(std::move(memory), SharedMemory::Access::read);
    const std::string_view text = bytes_text(mapped.bytes());
    const Value document = parse_json(text.substr(0, text.find('\0')));
    LaunchOrder order{document["configuration"],
                      document["folder"].as_text(),
                      static_cast<DeviceIndex>(document["device"].as_count()),
                      document["run"].as_count(),
                      static_cast<std::uint32_t>(document["generation"].as_count()),
                      document["stream"].as_count(),
                      document["dead_letter_directory"].as_text()};
    order.has_board = document["has_board"].as_flag();
    order.stays = document["stays"].as_flag();
    order.between_runs = document["between_runs"].as_flag();
    order.instance = document["instance"].as_text();
    for (const Value& entry : document["suspects"].items()) {
        order.suspects.push_back({entry["stream"].as_count(), entry["first"].as_count(),
                                  entry["count"].as_count(), entry["condemned"].as_flag()});
    }
    for (const Value& generation : document["pools"].items()) {
        order.pools.push_back(static_cast<std::uint32_t>(generation.as_count()));
    }
    return order;
}

}  // namespace weir::node
