#include "monitoring/metrics.h"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "core/options/value.h"
#include "core/version.h"
#include "monitoring/assessment.h"
#include "monitoring/ledger.h"
#include "monitoring/status.h"

namespace weir::monitoring {

struct CounterTotals {
    std::vector<prometheus::MetricFamily> families;
};

namespace {

/// A series of an earlier run is forgotten if its family has this many, so that a board which invents
/// sources in every run cannot fill the memory.
constexpr std::size_t most_series = 4 * max_sources;

struct Label {
    std::string_view name;
    std::string_view value;
};
using Labels = std::vector<Label>;

/// Prometheus refuses a whole page for one byte that is not UTF-8. The serializer does the escaping.
std::string valid_utf8(std::string_view text) {
    const bool ascii = std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; });
    return ascii ? std::string(text) : parse_json(to_json(text)).as_text();
}

void add_counts(prometheus::ClientMetric& sum, const prometheus::ClientMetric& series) {
    sum.counter.value += series.counter.value;
    sum.histogram.sample_count += series.histogram.sample_count;
    sum.histogram.sample_sum += series.histogram.sample_sum;
    for (std::size_t i = 0; i < series.histogram.bucket.size(); ++i) {
        sum.histogram.bucket.at(i).cumulative_count += series.histogram.bucket[i].cumulative_count;
    }
}

/// Gathers series into families. Each series is labelled with the node and the current device.
class Page {
public:
    explicit Page(std::string_view node) : node_(valid_utf8(node)) {}

    void set_device(std::string_view device) { device_ = valid_utf8(device); }

    template <class Number>
    void counter(std::string_view name, std::string_view help, Number value, const Labels& labels = {}) {
        add(name, help, prometheus::MetricType::Counter, labels).counter.value = static_cast<double>(value);
    }

    template <class Number>
    void gauge(std::string_view name, std::string_view help, Number value, const Labels& labels = {}) {
        add(name, help, prometheus::MetricType::Gauge, labels).gauge.value = static_cast<double>(value);
    }

    void histogram(std::string_view name, std::string_view help, const LatencyHistogram::Reading& reading) {
        auto& shown = add(name, help, prometheus::MetricType::Histogram, {}).histogram;
        shown.sample_sum = reading.seconds;
        for (std::size_t i = 0; i < reading.counts.size(); ++i) {
            shown.sample_count += reading.counts[i];
            const bool is_last = i == LatencyHistogram::bounds.size();
            shown.bucket.push_back({shown.sample_count, is_last ? std::numeric_limits<double>::infinity()
                                                                : to_seconds(LatencyHistogram::bounds[i])});
        }
    }

    /// Adds the counts of earlier runs. A series that the present run lacks keeps its last value.
    void add_earlier(const CounterTotals& totals) {
        for (const prometheus::MetricFamily& earlier : totals.families) {
            prometheus::MetricFamily& present = family(earlier.name, earlier.help, earlier.type);
            std::map<std::vector<prometheus::ClientMetric::Label>, std::size_t> places;
            for (std::size_t i = 0; i < present.metric.size(); ++i) {
                places.emplace(present.metric[i].label, i);
            }
            for (const prometheus::ClientMetric& series : earlier.metric) {
                if (const auto place = places.find(series.label); place != places.end()) {
                    add_counts(present.metric[place->second], series);
                } else if (present.metric.size() < most_series) {
                    present.metric.push_back(series);
                }
            }
        }
    }

    CounterTotals take_totals() {
        std::erase_if(families_, [](const auto& each) { return each.type == prometheus::MetricType::Gauge; });
        return {std::move(families_)};
    }

    std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

private:
    prometheus::MetricFamily& family(std::string_view name, std::string_view help,
                                     prometheus::MetricType type) {
        const auto found = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
        return found != families_.end()
                   ? *found
                   : *families_.insert(found, {std::string(name), std::string(help), type});
    }

    prometheus::ClientMetric& add(std::string_view name, std::string_view help, prometheus::MetricType type,
                                  const Labels& labels) {
        prometheus::ClientMetric& series = family(name, help, type).metric.emplace_back();
        series.label.push_back({"node", node_});
        if (!device_.empty()) {
            series.label.push_back({"device", device_});
        }
        for (const Label& label : labels) {
            series.label.push_back({std::string(label.name), valid_utf8(label.value)});
        }
        return series;
    }

    std::string node_;
    std::string device_;
    std::vector<prometheus::MetricFamily> families_;
};

void add_node(Page& page, const NodeStatus& status, const Ledger& ledger) {
    page.gauge("weir_build_info", "Always 1, with the release as a label.", 1, {{"version", version()}});
    page.gauge("weir_node_start_time_seconds", "When the node started, and its counters with it.",
               to_seconds(Duration(status.node_started)));
    page.gauge("weir_run_number", "The number of the current run.", status.run);
    page.gauge("weir_run_elapsed_seconds", "The time of data taking so far.", to_seconds(status.elapsed));
    for (const NodeState state : {NodeState::starting, NodeState::running, NodeState::draining,
                                  NodeState::finished, NodeState::idle, NodeState::paused}) {
        page.gauge("weir_node_state", "1 for the state that the node is in.", state == status.state,
                   {{"state", to_text(state)}});
    }
    page.gauge("weir_ledger_balanced", "1 while the counts of all devices agree.", ledger.balanced());
    page.gauge("weir_run_failed", "1 once the run has a reason to fail.", !failures(status).empty());
    const auto assessment = assess(status);
    std::uint64_t dropped = 0;
    for (const Loss& loss : assessment.losses) {
        const LossKind* const kind = find_loss_kind(loss.kind, loss.effect);
        dropped +=
            loss.effect == LossEffect::failed && (kind == nullptr || kind->unit != "bytes") ? loss.count : 0;
    }
    page.gauge("weir_run_dropped", "Frames, datagrams and messages that weir has lost in this run.", dropped);
    for (const Quality quality : {Quality::good, Quality::degraded, Quality::failed}) {
        page.gauge("weir_run_quality", "1 for the quality of the run so far.", quality == assessment.quality,
                   {{"quality", to_text(quality)}});
    }
}

/// These are gauges, since hits move from one count to another.
void add_hits(Page& page, const NodeStatus& status, const Ledger& ledger) {
    for (const HitBranch& branch : ledger.hits) {
        const std::string ends = ends_label(status.topology, branch);
        for (const auto& [name, hits] : branch.counts()) {
            page.gauge("weir_run_hits", "What became of this run's hits on their way to the end of a branch.",
                       hits, {{"to", ends}, {"count", name}});
        }
    }
}

/// A counter must not fall, so it keeps the highest count that its loss has had.
std::uint64_t at_least_peak(std::uint64_t count, const DeviceStatus& device, std::string_view kind,
                            std::optional<LossEffect> effect) {
    for (const Loss& peak : device.load.peak_losses) {
        count = peak.kind == kind && effect.value_or(peak.effect) == peak.effect ? std::max(count, peak.count)
                                                                                 : count;
    }
    return count;
}

/// A series starts at 0, so that Prometheus sees its first rise.
void add_losses(Page& page, const DeviceStatus& device, const std::vector<Loss>& losses) {
    for (const Loss& loss : losses) {
        const LossKind* const kind = find_loss_kind(loss.kind, loss.effect);
        page.counter("weir_losses_total", "Data that was lost or spoiled, by kind.",
                     at_least_peak(loss.count, device, loss.kind, loss.effect),
                     {{"kind", loss.kind},
                      {"effect", to_text(loss.effect)},
                      {"unit", kind != nullptr ? kind->unit : ""}});
    }
}

void add_process(Page& page, const DeviceStatus& device) {
    page.gauge("weir_device_info", "Always 1, with the device's type as a label.", 1,
               {{"type", device.type}});
    for (const DeviceState state :
         {DeviceState::starting, DeviceState::running, DeviceState::draining, DeviceState::restarting,
          DeviceState::finished, DeviceState::failed, DeviceState::idle}) {
        page.gauge("weir_device_state", "1 for the state that the device is in.", state == device.state,
                   {{"state", to_text(state)}});
    }
    page.counter("weir_device_restarts_total", "Times that the device was started again.", device.restarts);
    page.gauge("weir_device_trouble", "1 while something keeps the device from working.",
               !device.trouble.empty());
    page.gauge("weir_device_bottleneck", "1 while the device holds a producer back.", device.load.bottleneck);
    page.counter("weir_device_cpu_seconds_total", "CPU time of the device's processes.",
                 to_seconds(device.load.cpu_time));
    page.gauge("weir_device_memory_bytes", "Resident memory, with the pools that it has touched.",
               device.load.memory);
    for (const DiskStatus& disk : device.disks) {
        if (disk.size != 0) {
            const Labels labels = {{"directory", disk.directory}};
            page.gauge("weir_disk_free_bytes", "Free space where a recorder writes.", disk.free, labels);
            page.gauge("weir_disk_size_bytes", "The size of that file system.", disk.size, labels);
        }
    }
}

void add_flow(Page& page, Role role, const DeviceStatus& device, const DeviceFlow& flow) {
    page.counter("weir_device_frames_in_total", "Frames that the device acquired, or took and finished with.",
                 flow.frames_in);
    page.counter("weir_device_frames_out_total", "Frames that the device passed on or stored.",
                 flow.frames_out);
    for (const Drops& drops : flow.dropped) {
        page.counter("weir_frames_dropped_total", "Frames dropped by a readout, or on a link to the device.",
                     drops.frames, {{"reason", drops.reason}});
        page.counter("weir_frames_lost_total", "Dropped frames, but for those on links that were made lossy.",
                     drops.frames - drops.by_choice, {{"reason", drops.reason}});
    }
    if (role == Role::readout) {
        return;
    }
    page.counter("weir_frames_delivered_total", "Frames whose branch ended at the device.",
                 device.sends_unconfirmed ? 0 : flow.delivered);
    page.counter("weir_frames_filtered_total", "Frames that the device chose not to keep.", flow.filtered);
    page.counter("weir_frames_dead_lettered_total", "Frames set aside because the device failed on them.",
                 flow.dead_lettered);
    page.counter("weir_frames_corrupt_total", "Frames whose checksum the device found wrong.", flow.corrupt);
}

/// The metrics common to sockets for frames and for messages.
template <class Socket>
void add_queue(Page& page, const Socket& socket, const Labels& labels) {
    page.gauge("weir_socket_peers", "Connected peers.", socket.peers, labels);
    page.gauge("weir_socket_queue_depth", "Handles that are not yet completed, or messages that wait.",
               socket.queue_depth, labels);
    page.counter("weir_socket_blocked_seconds_total", "Time without credit.", to_seconds(socket.blocked),
                 labels);
}

Labels with(Labels labels, Label label) {
    labels.push_back(label);
    return labels;
}

void add_traffic(Page& page, std::uint64_t messages, std::uint64_t bytes, const Labels& labels) {
    page.counter("weir_socket_messages_total", "Messages or handles moved, resends too.", messages, labels);
    page.counter("weir_socket_bytes_total", "Their payload.", bytes, labels);
}

void add_socket(Page& page, const SocketStatus& socket) {
    const std::string index = std::to_string(socket.index);
    Labels labels = {{"channel", socket.channel}, {"index", index}};
    add_queue(page, socket, labels);
    labels.push_back({"direction", socket.direction()});
    add_traffic(page, socket.messages, socket.bytes, labels);
    page.counter("weir_socket_frames_total", "Frames in the handles moved.", socket.frames, labels);
}

void add_channel(Page& page, const ChannelStatus& channel) {
    const std::string index = std::to_string(channel.index);
    Labels labels = {{"channel", channel.channel}, {"index", index}};
    add_queue(page, channel, labels);
    if (channel.sends) {
        add_traffic(page, channel.messages_tx, channel.bytes_tx, with(labels, {"direction", "tx"}));
    }
    if (channel.receives) {
        add_traffic(page, channel.messages_rx, channel.bytes_rx, with(labels, {"direction", "rx"}));
    }
    for (const auto& [reason, messages] : channel.dropped) {
        page.counter("weir_socket_dropped_total", "Messages dropped.", messages,
                     with(labels, {"reason", reason}));
    }
    page.counter("weir_socket_refused_total", "Peers that were turned away.", channel.refused, labels);
    labels.insert(labels.end(),
                  {{"type", channel.type}, {"transport", channel.transport}, {"address", channel.address}});
    page.gauge("weir_socket_info", "Always 1, with the address in use as a label.", 1, labels);
}

void add_source(Page& page, const NamedSource& source, WallTime time) {
    const SourceCounts& counts = source.counts;
    const std::string label = source_label(source);
    const Labels labels = {{"source", label}};
    page.counter("weir_frames_total", "Frames that came from the source.", counts.frames, labels);
    page.counter("weir_source_bytes_total", "Bytes that came from the source.", counts.bytes, labels);
    page.gauge("weir_source_idle_seconds", "The time since the source's last frame.",
               to_seconds(idle_time(counts, time)), labels);
    if (has_sequence(counts)) {
        page.counter("weir_frames_missing_total", "Frames that never came, and can no longer come late.",
                     counts.missing_for_good, labels);
        page.counter("weir_frames_repeated_total", "Frames that came again.", counts.repeated, labels);
        page.counter("weir_frames_reordered_total", "Frames that came late.", counts.reordered, labels);
        page.counter("weir_source_resets_total", "Times that the source's counter started anew.",
                     counts.resets, labels);
    }
}

void add_pool(Page& page, const ReadoutStatus& readout) {
    page.gauge("weir_frames_in_flight", "Published frames that have no outcome yet.", readout.in_flight);
    page.histogram("weir_frame_latency_seconds", "From the publishing of a frame to its completion.",
                   readout.latency);
    const std::uint64_t free_slots = std::min(readout.free_slots, readout.slots);
    constexpr std::string_view slots_help = "Slots of the device's pool.";
    page.gauge("weir_pool_slots", slots_help, free_slots, {{"state", "free"}});
    page.gauge("weir_pool_slots", slots_help, readout.slots - free_slots, {{"state", "used"}});
}

void add_holding_stage(Page& page, const HoldingCounts& holding_counts) {
    page.gauge("weir_frames_waiting", "Frames that a stage keeps until it can decide.",
               holding_counts.waiting);
    page.counter("weir_frames_combined_total", "Frames that went into a stage's own.",
                 holding_counts.count(ReleaseReason::combined));
    page.counter("weir_frames_spare_total", "Frames whose like a stage had already.",
                 holding_counts.count(ReleaseReason::repeated));
}

void add_readout(Page& page, const ReadoutStatus& readout) {
    page.counter("weir_frames_acquired_total", "Frames taken from the board.", acquired(readout));
    page.counter("weir_frames_malformed_total", "Input that was no frame of the format.", readout.malformed);
    page.counter("weir_skipped_bytes_total", "Bytes passed over in search of a frame.",
                 readout.skipped_bytes);
    page.counter("weir_interruptions_total", "Breaks in the board's stream.", readout.interruptions);
    const WallTime time = wall_time();
    for (const NamedSource& source : readout.sources) {
        add_source(page, source, time);
    }
}

/// The serializer checks neither names nor help texts.
void add_own_counter(Page& page, const std::string& type, const CounterReading& reading) {
    if (constexpr std::string_view group = "registers."; reading.name.starts_with(group)) {
        page.gauge("weir_register_value", "The last value read from a board's register or field.",
                   reading.value, {{"register", std::string_view(reading.name).substr(group.size())}});
        return;
    }
    std::string name = "weir_" + type + "_" + reading.name;
    std::replace_if(
        name.begin(), name.end(), [](unsigned char byte) { return std::isalnum(byte) == 0; }, '_');
    std::string help = valid_utf8(reading.help.empty() ? reading.name : reading.help);
    std::replace_if(
        help.begin(), help.end(), [](char byte) { return byte == '\n' || byte == '\\'; }, ' ');
    if (reading.kind == CounterKind::gauge) {
        page.gauge(name, help, reading.value);
    } else {
        page.counter(name.ends_with("_total") ? name : name + "_total", help, reading.value);
    }
}

Page page_of_runs(const NodeStatus& status) {
    const Ledger ledger = make_ledger(status);
    Page page(status.node);
    add_node(page, status, ledger);
    add_hits(page, status, ledger);
    for (std::size_t i = 0; i < status.devices.size(); ++i) {
        const DeviceStatus& device = status.devices[i];
        page.set_device(status.topology.devices[i].name);
        add_process(page, device);
        add_losses(page, device, possible_losses(status, ledger, static_cast<DeviceIndex>(i)));
        if (const Role role = status.topology.devices[i].role; role != Role::service) {
            add_flow(page, role, status.devices[i], ledger.devices[i]);
        }
        for (const ChannelStatus& channel : device.channels) {
            add_channel(page, channel);
        }
        for (const SocketStatus& socket : device.sockets) {
            add_socket(page, socket);
        }
        if (device.readout) {
            add_pool(page, *device.readout);
        }
        if (device.holding_counts) {
            add_holding_stage(page, *device.holding_counts);
        } else if (device.readout) {
            add_readout(page, *device.readout);
        }
        for (CounterReading reading : device.counters) {
            reading.value = kind_of(reading) != nullptr
                                ? at_least_peak(reading.value, device, reading.name, {})
                                : reading.value;
            add_own_counter(page, device.type, reading);
        }
    }
    if (status.earlier_runs) {
        page.add_earlier(*status.earlier_runs);
    }
    return page;
}

}  // namespace

std::shared_ptr<const CounterTotals> counter_totals(const NodeStatus& status) {
    return std::make_shared<const CounterTotals>(page_of_runs(status).take_totals());
}

std::string metrics_text(const NodeStatus& status) {
    Page page = page_of_runs(status);
    for (const BetweenRuns& board : status.between_runs) {
        page.set_device(board.device);
        page.counter("weir_frames_between_runs_total", "Frames that came while the node took no run.",
                     board.frames);
    }
    return page.text();
}

}  // namespace weir::monitoring
