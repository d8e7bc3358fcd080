#include "monitoring/report.h"

#include <fmt/core.h>

#include <ctime>

#include "core/options/make_value.h"
#include "monitoring/assessment.h"
#include "monitoring/ledger.h"
#include "monitoring/status.h"

namespace weir::monitoring {
namespace {

Value source_report(const NamedSource& source) {
    const SourceCounts& counts = source.counts;
    Value entry;
    entry.set("device", source.device);
    Value id = Value::map();
    for (std::size_t i = 0; i < source.fields.size() && !is_overflow(counts); ++i) {
        id.set(source.fields[i], counts.id.at(i));
    }
    if (!counts.address().empty()) {
        id.set("address", counts.address().text());
    }
    entry.set("id", std::move(id));
    if (is_overflow(counts)) {
        entry.set("overflow", true);
    }
    entry.set("frames", counts.frames);
    entry.set("bytes", counts.bytes);
    const auto set_if_known = [&](std::string_view key, std::uint64_t count) {
        entry.set(key, has_sequence(counts) ? Value(count) : Value());
    };
    set_if_known("first_sequence", counts.first_sequence);
    set_if_known("last_sequence", counts.last_sequence);
    set_if_known("missing", counts.missing);
    set_if_known("repeated", counts.repeated);
    set_if_known("reordered", counts.reordered);
    set_if_known("resets", counts.resets);
    return entry;
}

/// A finished run's sources have no `idle_seconds`, so that they equal those of its recording.
Value live_sources_report(const NodeStatus& status) {
    const WallTime time = wall_time();
    Value list = Value::list();
    for (const NamedSource& source : all_sources(status)) {
        Value& entry = list.push(source_report(source));
        if (!is_over(status.state)) {
            entry.set("idle_seconds", to_seconds(idle_time(source.counts, time)));
        }
    }
    return list;
}

Value drops_report(const DeviceFlow& flow) {
    Value dropped = Value::map();
    for (const Drops& drops : flow.dropped) {
        if (drops.frames != 0) {
            dropped.set(drops.reason, drops.frames);
        }
    }
    return dropped;
}

Value socket_report(const SocketStatus& socket) {
    Value entry;
    entry.set("channel", socket.channel);
    entry.set("index", socket.index);
    entry.set("direction", socket.direction());
    entry.set("messages", socket.messages);
    entry.set("frames", socket.frames);
    entry.set("bytes", socket.bytes);
    entry.set("peers", socket.peers);
    entry.set("queue_depth", socket.queue_depth);
    entry.set("blocked_seconds", to_seconds(socket.blocked));
    return entry;
}

Value channel_report(const ChannelStatus& channel) {
    Value entry;
    entry.set("channel", channel.channel);
    entry.set("index", channel.index);
    entry.set("type", channel.type);
    entry.set("transport", channel.transport);
    entry.set("address", channel.address);
    entry.set("messages_tx", channel.messages_tx);
    entry.set("bytes_tx", channel.bytes_tx);
    entry.set("messages_rx", channel.messages_rx);
    entry.set("bytes_rx", channel.bytes_rx);
    entry.set("peers", channel.peers);
    entry.set("refused", channel.refused);
    entry.set("queue_depth", channel.queue_depth);
    entry.set("blocked_seconds", to_seconds(channel.blocked));
    Value& dropped = entry.set("dropped", Value::map());
    for (const auto& [reason, messages] : channel.dropped) {
        if (messages != 0) {
            dropped.set(reason, messages);
        }
    }
    return entry;
}

/// A device's own counter never replaces what the ledger says.
void add_counter(Value& entry, std::string_view name, std::uint64_t value) {
    const std::size_t dot = name.find('.');
    const std::string_view key = name.substr(0, dot);
    if (!entry.has(key)) {
        entry.set(key, dot == std::string_view::npos ? Value(value) : Value::map());
    }
    if (dot != std::string_view::npos && entry[key].is_map()) {
        // Groups do not nest, so that a register and its `register.field` can stand side by side.
        entry.find(key)->set(name.substr(dot + 1), value);
    }
}

Value device_report(const DeviceStatus& device, const DeviceFlow& flow) {
    Value entry;
    entry.set("type", device.type);
    entry.set("state", to_text(device.state));
    entry.set("pid", device.pid > 0 ? Value(static_cast<unsigned>(device.pid)) : Value());
    entry.set("frames_in", flow.frames_in);
    entry.set("frames_out", flow.frames_out);
    entry.set("filtered", flow.filtered);
    entry.set("dead_lettered", flow.dead_lettered);
    entry.set("corrupt", flow.corrupt);
    if (flow.hits_cut) {
        entry.set("cut", *flow.hits_cut);
    }
    entry.set("dropped", drops_report(flow));
    entry.set("lost", flow.dead_lettered + flow.unwanted_drops());
    entry.set("restarts", device.restarts);
    entry.set("trouble", device.trouble.empty() ? Value() : Value(device.trouble));
    if (const auto& readout = device.readout) {
        entry.set("bytes", readout->bytes);
        if (const auto& holding_counts = device.holding_counts) {
            entry.set("combined", holding_counts->count(ReleaseReason::combined));
            entry.set("repeated", holding_counts->count(ReleaseReason::repeated));
            entry.set("late", holding_counts->count(ReleaseReason::late) + flow.hits_late);
            entry.set("evicted", holding_counts->count(ReleaseReason::evicted));
            entry.set("waiting", holding_counts->waiting);
        } else {
            // The other traffic in a capture does not fit the format either, though it is no loss.
            const auto foreign =
                std::ranges::find(device.counters, "foreign_datagrams", &CounterReading::name);
            entry.set("malformed",
                      readout->malformed + (foreign != device.counters.end() ? foreign->value : 0));
            entry.set("skipped_bytes", readout->skipped_bytes);
            entry.set("interruptions", readout->interruptions);
        }
        entry.set("in_flight", readout->in_flight);
        Value& pool = entry.set("pool", Value::map());
        pool.set("slots", readout->slots);
        pool.set("free_slots", readout->free_slots);
    }
    entry.set("frames_per_second", device.load.rate.frames);
    entry.set("bytes_per_second", device.load.rate.bytes);
    entry.set("cpu_seconds", to_seconds(device.load.cpu_time));
    entry.set("cpu_share", device.load.cpu);
    entry.set("memory_bytes", device.load.memory);
    entry.set("bottleneck", device.load.bottleneck);
    if (device.load.silence != Duration::zero()) {
        entry.set("silent_seconds", to_seconds(device.load.silence));
    }
    entry.set("sockets", list_of(device.sockets, socket_report));
    entry.set("channels", list_of(device.channels, channel_report));
    if (!device.channel_state.empty()) {
        entry.set("channel_state", device.channel_state);
    }
    for (const CounterReading& counter : device.counters) {
        add_counter(entry, counter.name, counter.value);
    }
    return entry;
}

Value links_report(const NodeStatus& status) {
    Value list = Value::list();
    for (std::size_t i = 0; i < status.topology.edges.size(); ++i) {
        const Edge& edge = status.topology.edges[i];
        const std::vector<PortStatus>& ports = status.devices[edge.from].outputs;
        const Throughput rate = i < status.edge_rates.size() ? status.edge_rates[i] : Throughput();
        Value& entry = list.push(Value::map());
        entry.set("from", status.topology.devices[edge.from].name);
        entry.set("to", status.topology.devices[edge.to].name);
        entry.set("lossy", edge.lossy());
        entry.set("queue", edge.queue);
        entry.set("queue_depth", edge.out_index < ports.size() ? ports[edge.out_index].queue_depth /
                                                                     edges_of_socket(status.topology, edge)
                                                               : 0);
        entry.set("frames_per_second", rate.frames);
        entry.set("bytes_per_second", rate.bytes);
    }
    return list;
}

Value events_report(const NodeStatus& status) {
    constexpr std::array levels = {"info", "warning", "error"};
    Value list = Value::list();
    for (const NodeEvent& event : status.events) {
        Value& entry = list.push(Value::map());
        entry.set("time", time_report(event.time));
        entry.set("level", levels.at(static_cast<std::size_t>(event.level)));
        entry.set("device", event.device.empty() ? Value() : Value(event.device));
        entry.set("text", event.text);
    }
    return list;
}

Value branches_report(const Topology& topology, const Account& account) {
    Value list = Value::list();
    for (const Branch& branch : account.branches) {
        Value& entry = list.push(Value::map());
        entry.set("from", topology.devices[branch.from].name);
        Value& receivers = entry.set("to", Value::list());
        for (const DeviceIndex receiver : branch.to) {
            receivers.push(topology.devices[receiver].name);
        }
        entry.set("sent", branch.sent);
        entry.set("delivered", branch.delivered);
        entry.set("forwarded", branch.forwarded);
        entry.set("offered", branch.offered);
        entry.set("in_flight", branch.in_flight);
        Value& losses = entry.set("not_delivered", Value::list());
        for (const Undelivered& loss : branch.losses) {
            Value& item = losses.push(Value::map());
            item.set("device", topology.devices[loss.device].name);
            item.set("reason", loss.reason);
            item.set("frames", loss.frames);
        }
    }
    return list;
}

Value hits_report(const Topology& topology, const HitBranch& branch) {
    Value entry;
    Value& ends = entry.set("to", Value::list());
    for (const DeviceIndex end : branch.to) {
        ends.push(topology.devices[end].name);
    }
    for (const auto& [name, hits] : branch.counts()) {
        entry.set(name, hits);
    }
    return entry;
}

Value ledger_report(const NodeStatus& status, const Ledger& ledger) {
    Value report;
    Value& streams = report.set("streams", Value::list());
    for (const Account& account : ledger.streams) {
        const ReadoutStatus& readout = *status.devices[account.device].readout;
        Value& entry = streams.push(Value::map());
        entry.set("device", status.topology.devices[account.device].name);
        entry.set("acquired", acquired(readout));
        entry.set("dropped", drops_report(ledger.devices[account.device]));
        entry.set("published", readout.published);
        entry.set("in_flight", readout.in_flight);
        entry.set("branches", branches_report(status.topology, account));
    }
    Value& copies = report.set("copies", Value::list());
    for (const Account& account : ledger.copies) {
        Value& entry = copies.push(Value::map());
        entry.set("device", status.topology.devices[account.device].name);
        entry.set("branches", branches_report(status.topology, account));
    }
    Value& hits = report.set("hits", Value::list());
    for (const HitBranch& branch : ledger.hits) {
        hits.push(hits_report(status.topology, branch));
    }
    report.set("imbalances", list_of(ledger.imbalances));
    return report;
}

}  // namespace

Value time_report(WallTime time) {
    if (time == 0) {
        return {};
    }
    const auto seconds = static_cast<std::time_t>(time / 1'000'000'000);
    std::tm parts{};
    std::array<char, 32> text{};
    std::strftime(text.data(), text.size(), "%FT%T", ::gmtime_r(&seconds, &parts));
    return fmt::format("{}.{:03}Z", text.data(), time / 1'000'000 % 1000);
}

Value make_report(const NodeStatus& status) {
    const Ledger ledger = make_ledger(status);
    Value report;
    report.set("node", status.node);
    report.set("run", status.run);
    report.set("state", to_text(status.state));
    report.set("complete", status.complete);
    report.set("balanced", ledger.balanced());
    write_assessment(assess(status), report);
    report.set("started", time_report(status.started));
    report.set("elapsed_seconds", to_seconds(status.elapsed));
    report.set("comment", status.comment.empty() ? Value() : Value(status.comment));
    report.set("tags", list_of(status.tags));
    report.set("directories", list_of(status.directories));
    report.set("sources", live_sources_report(status));
    Value& devices = report.set("devices", Value::map());
    for (std::size_t i = 0; i < status.devices.size(); ++i) {
        devices.set(status.topology.devices[i].name, device_report(status.devices[i], ledger.devices[i]));
    }
    report.set("links", links_report(status));
    Value& between_runs = report.set("between_runs", Value::map());
    for (const BetweenRuns& board : status.between_runs) {
        between_runs.set(board.device, Value::map()).set("frames", board.frames);
    }
    report.set("events", events_report(status));
    report.set("ledger", ledger_report(status, ledger));
    report.set("errors", list_of(status.errors));
    report.set("failures", list_of(failures(status)));
    return report;
}

Value sources_report(std::vector<NamedSource> sources) {
    sort_sources(sources);
    return list_of(sources, source_report);
}

Value loss_kinds_report() {
    Value list = Value::list();
    for (const LossKind& kind : loss_kinds()) {
        Value& entry = list.push(Value::map());
        entry.set("kind", kind.name);
        entry.set("effect", to_text(kind.effect));
        entry.set("unit", kind.unit);
        entry.set("sentence", kind.sentence);
    }
    return list;
}

}  // namespace weir::monitoring
