#include "node/supervisor/device_memory.h"

#include <algorithm>
#include <array>

#include "runtime/output/publisher.h"

namespace weir::node {
namespace {

/// The gauges of a device without a process are only what its last one left there.
std::uint64_t read_gauge(const monitoring::DeviceStatus& status, const Counter& gauge) {
    return status.pid != 0 ? gauge.get() : 0;
}

void add_sockets(monitoring::DeviceStatus& status, std::span<const Port> ports,
                 std::span<const SocketCounters> sockets, bool sends) {
    for (std::size_t at = 0; at < ports.size(); ++at) {
        const SocketCounters& socket = sockets[at];
        (sends ? status.outputs : status.inputs)
            .push_back({socket.frames.get(), socket.bytes.get(), read_gauge(status, socket.queue_depth),
                        Duration(socket.blocked.get())});
        if (!ports[at].served_by_gateway) {
            status.sockets.push_back(
                {ports[at].channel, ports[at].index, socket.messages.get(), socket.frames.get(),
                 socket.bytes.get(), read_gauge(status, socket.peers), read_gauge(status, socket.queue_depth),
                 Duration(socket.blocked.get()), sends});
        }
    }
}

monitoring::ChannelStatus::Delivery delivery_of(const DeviceConfig& device,
                                                const transport::SocketConfig& socket) {
    using enum transport::SocketType;
    if (device.is_gateway() && socket.has_presence()) {
        return monitoring::ChannelStatus::Delivery::in_ledger;
    }
    // These types serve whichever peers are there, and a peer may leave when it likes.
    constexpr std::array servers{pub, xpub, router, rep, mux};
    const bool may_drop = std::ranges::find(servers, socket.type) != servers.end() ||
                          socket.when_full.value_or(WhenFull::block) != WhenFull::block;
    return may_drop ? monitoring::ChannelStatus::Delivery::optional
                    : monitoring::ChannelStatus::Delivery::expected;
}

void add_channels(monitoring::DeviceStatus& status, DeviceIndex index, const DeviceConfig& device,
                  const ChannelTable& table) {
    for (std::size_t at = 0; at < device.channels.sockets.size(); ++at) {
        const transport::SocketConfig& socket = device.channels.sockets[at];
        const ChannelCounters& counters = table.sockets[at];
        status.channels.push_back({.owner = device.is_gateway() ? device.owner : device.name,
                                   .server = index,
                                   .delivery = delivery_of(device, socket),
                                   .channel = socket.channel,
                                   .index = socket.index,
                                   .type = std::string(to_text(socket.type)),
                                   .transport = std::string(to_text(socket.transport)),
                                   .address = counters.address.get(),
                                   .sends = transport::can_send(socket.type),
                                   .receives = transport::can_receive(socket.type),
                                   .messages_tx = counters.messages_tx.get(),
                                   .bytes_tx = counters.bytes_tx.get(),
                                   .messages_rx = counters.messages_rx.get(),
                                   .bytes_rx = counters.bytes_rx.get(),
                                   .peers = read_gauge(status, counters.peers),
                                   .refused = counters.refused.get(),
                                   .queue_depth = read_gauge(status, counters.queue_depth),
                                   .blocked = Duration(counters.blocked.get()),
                                   .dropped = {{"queue_full", counters.queue_full.get()},
                                               {"peer_gone", counters.peer_gone.get()},
                                               {"malformed", counters.malformed.get()},
                                               {"oversized", counters.oversized.get()},
                                               {"own", counters.own.get()},
                                               {"unrecorded", counters.unrecorded.get()}}});
    }
    if (!status.channels.empty()) {
        // A user's code runs in the process that writes it.
        const std::uint64_t state =
            std::min(table.state.get(), static_cast<std::uint64_t>(ChannelState::error));
        status.channel_state = to_text(static_cast<ChannelState>(state));
    }
}

Tally read_copies(const runtime::CounterPage& page, std::size_t edges) {
    Tally tally(edges);
    for (std::size_t at = 0; at < edges * tallied_fates; ++at) {
        tally[at / tallied_fates][at % tallied_fates] = page.copies[at].get();
    }
    return tally;
}

monitoring::ReadoutStatus read_readout(runtime::Journal::Snapshot last, const DeviceConfig& device,
                                       const runtime::CounterPage& page) {
    const format::StreamTotals& totals = last.record.totals;
    monitoring::ReadoutStatus status{.published = totals.frames,
                                     .bytes = totals.bytes,
                                     .pool_full = totals.pool_full,
                                     .too_large = totals.too_large,
                                     .malformed = totals.malformed,
                                     .skipped_bytes = totals.skipped_bytes,
                                     .interruptions = totals.interruptions,
                                     .in_flight = last.record.in_flight,
                                     .tally = std::move(last.tally),
                                     .slots = device.pool()->slots};
    // The page holds 0 until a process has run, but a pool that never had a frame is not full.
    const std::uint64_t free_slots = page.free_slots.get();
    status.free_slots =
        free_slots == 0 && totals.frames == 0 ? status.slots : std::min(free_slots, status.slots);
    status.latency = page.latency.read();
    status.has_sources = device.readout && device.product.kind != runtime::Product::Kind::passed;
    if (!status.has_sources) {
        return status;
    }
    for (const SourceCounts& counts : last.sources) {
        status.sources.push_back({device.name, device.readout->format.source_names(), counts});
    }
    return status;
}

}  // namespace

DeviceMemory::DeviceMemory(const DeviceConfig& device)
    : page_(SharedMemory::create("counters-" + device.name, sizeof(runtime::CounterPage))),
      kept_(SharedMemory::create("kept-" + device.name, runtime::kept_memory_size)) {}

void DeviceMemory::read(const NodeConfig& config, DeviceIndex device,
                        monitoring::DeviceStatus& status) const {
    const std::vector<Edge>& edges = config.topology.edges;
    const bool copies = std::ranges::any_of(
        edges, [device](const Edge& edge) { return edge.from == device && edge.lossy(); });
    add_sockets(status, config.devices[device].inputs, page().in_sockets, false);
    add_sockets(status, config.devices[device].outputs, page().out_sockets, true);
    add_channels(status, device, config.devices[device], page().channels);
    if (status.trouble.empty()) {
        status.trouble = page().trouble.get();
    }
    if (status.state == monitoring::DeviceState::running && page().draining.get() != 0) {
        status.state = monitoring::DeviceState::draining;
    }
    status.counters = page().counters.read();
    status.held = page().held.get();
    status.has_board = config.devices[device].has_board();
    status.notices = page().notices.read();
    if (config.devices[device].type->records) {
        for (const Value& directory : config.devices[device].options["directory"].items()) {
            status.disks.push_back({directory.as_text()});
        }
    }
    if (copies) {
        status.copies = read_copies(page(), edges.size());
    }
    if (config.devices[device].pool() != nullptr) {
        runtime::Journal::Snapshot last = runtime::Journal(kept_.bytes(), edges.size()).read();
        if (config.devices[device].holding) {
            status.holding_counts = last.record.state.counts;
            status.held = status.holding_counts->taken;
        }
        status.readout = read_readout(std::move(last), config.devices[device], page());
    }
}

void show_channels_under_owners(monitoring::NodeStatus& status) {
    const std::vector<Topology::Device>& names = status.topology.devices;
    for (monitoring::DeviceStatus& server : status.devices) {
        for (monitoring::ChannelStatus& channel : std::exchange(server.channels, {})) {
            const auto owner = std::ranges::find(names, channel.owner, &Topology::Device::name);
            status.devices[static_cast<std::size_t>(owner - names.begin())].channels.push_back(
                std::move(channel));
        }
    }
}

}  // namespace weir::node
