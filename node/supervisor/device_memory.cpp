#include "node/supervisor/device_memory.h"

#include <algorithm>

#include "devices/readout/journal.h"

namespace weir {
namespace {

void add_sockets(DeviceStatus& status, const char* channel, std::span<const SocketCounters> sockets) {
    for (const SocketCounters& socket : sockets) {
        // The gauges of a device without a process are only what its last one left there.
        const std::uint64_t live = status.pid != 0 ? 1 : 0;
        status.sockets.push_back({channel, static_cast<std::size_t>(&socket - sockets.data()),
                                  socket.messages.get(), socket.frames.get(), socket.bytes.get(),
                                  live * socket.peers.get(), live * socket.queue_depth.get(),
                                  Duration(socket.blocked.get())});
    }
}

Tally read_copies(const CounterPage& page, std::size_t edges) {
    Tally tally(edges);
    for (std::size_t at = 0; at < edges * tallied_fates; ++at) {
        tally[at / tallied_fates][at % tallied_fates] = page.copies[at].get();
    }
    return tally;
}

ReadoutStatus read_readout(Journal::Snapshot last, const DeviceConfig& device, const CounterPage& page) {
    const StreamTotals& totals = last.record.totals;
    ReadoutStatus status{.published = totals.frames,
                         .bytes = totals.bytes,
                         .pool_full = totals.pool_full,
                         .too_large = totals.too_large,
                         .malformed = totals.malformed,
                         .skipped_bytes = totals.skipped_bytes,
                         .interruptions = totals.interruptions,
                         .in_flight = last.record.in_flight,
                         .tally = std::move(last.tally),
                         .slots = device.pool()->slots};
    status.free_slots = std::min(page.free_slots.get(), status.slots);
    if (!device.readout) {
        return status;
    }
    for (const SourceState& source : last.sources) {
        status.sources.push_back({device.name, device.readout->format.source_names(), source.counts});
    }
    return status;
}

}  // namespace

DeviceMemory::DeviceMemory(const DeviceConfig& device)
    : page_(SharedMemory::create("counters-" + device.name, sizeof(CounterPage))),
      kept_(SharedMemory::create("kept-" + device.name,
                                 kept_memory_size + (device.collector ? device.collector->buffer : 0))) {}

void DeviceMemory::read(const NodeConfig& config, DeviceIndex device, DeviceStatus& status) const {
    const std::vector<Edge>& edges = config.topology.edges;
    std::size_t inputs = 0;
    std::size_t outputs = 0;
    bool copies = false;
    for (const Edge& edge : edges) {
        inputs = std::max<std::size_t>(inputs, edge.to == device ? edge.in_index + 1 : 0);
        outputs = std::max<std::size_t>(outputs, edge.from == device ? edge.out_index + 1 : 0);
        copies |= edge.from == device && edge.lossy();
    }
    add_sockets(status, "in", std::span(page().in_sockets).first(inputs));
    add_sockets(status, "out", std::span(page().out_sockets).first(outputs));
    if (status.trouble.empty()) {
        status.trouble = page().trouble.get();
    }
    if (status.state == DeviceState::running && page().draining.get() != 0) {
        status.state = DeviceState::draining;
    }
    status.counters = page().counters.read();
    status.held = page().held.get();
    if (copies) {
        status.copies = read_copies(page(), edges.size());
    }
    if (config.devices[device].pool() != nullptr) {
        Journal::Snapshot last = Journal(kept_.bytes(), edges.size()).read();
        if (config.devices[device].collector) {
            status.collected = CollectorRecord::of(last.record).counts;
            status.held = status.collected->taken;
        }
        status.readout = read_readout(std::move(last), config.devices[device], page());
    }
}

}  // namespace weir
