#include "monitoring/summary.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/options/units.h"
#include "monitoring/assessment.h"
#include "monitoring/ledger.h"
#include "monitoring/status.h"

namespace weir::monitoring {
namespace {

/// Past this many, a table shows first the sources that had trouble, and leaves the rest to the JSON.
constexpr std::size_t most_source_rows = 40;

struct Totals {
    std::uint64_t frames = 0;
    std::uint64_t bytes = 0;
};

Totals totals_of(const NodeStatus& status) {
    Totals totals;
    for (const DeviceStatus& device : status.devices) {
        if (device.readout && !device.holding_counts) {
            totals.frames += acquired(*device.readout);
            totals.bytes += device.readout->bytes;
        }
    }
    return totals;
}

/// "1,000 frames, 1 MiB (500 frames/s, 512 KiB/s)", with the rates since `before`.
std::string traffic_text(const Totals& totals, const Totals& before, Duration time) {
    std::string text = fmt::format("{} frames, {}", count_text(totals.frames), size_text(totals.bytes));
    if (time > Duration::zero()) {
        const auto rate = [&](std::uint64_t count, std::uint64_t earlier) {
            const auto added = static_cast<double>(count - std::min(count, earlier));
            return static_cast<std::uint64_t>(added / to_seconds(time));
        };
        text += fmt::format(" ({} frames/s, {}/s)", count_text(rate(totals.frames, before.frames)),
                            size_text(rate(totals.bytes, before.bytes)));
    }
    return text;
}

std::string devices_text(const NodeStatus& status, const Ledger& ledger) {
    std::vector<TableRow> rows = {
        {"device", "type", "frames in", "frames out", "filtered", "dropped", "restarts"}};
    for (std::size_t i = 0; i < status.devices.size(); ++i) {
        const DeviceFlow& flow = ledger.devices[i];
        if (status.topology.devices[i].role == Role::service) {
            rows.push_back({status.topology.devices[i].name, status.devices[i].type, "-", "-", "-", "-",
                            count_text(status.devices[i].restarts)});
            continue;
        }
        rows.push_back({status.topology.devices[i].name, status.devices[i].type, count_text(flow.frames_in),
                        count_text(flow.frames_out), count_text(flow.filtered),
                        count_text(flow.total_dropped()), count_text(status.devices[i].restarts)});
    }
    return table_text(rows);
}

/// The columns beyond decoded = stored + cut + late appear only if a branch needs them.
std::string hits_text(const NodeStatus& status, const Ledger& ledger) {
    if (ledger.hits.empty()) {
        return "";
    }
    std::vector<TableRow> rows = {{"hits to"}};
    for (const HitBranch& branch : ledger.hits) {
        rows.push_back({ends_label(status.topology, branch)});
    }
    const auto columns = HitBranch().counts();
    for (std::size_t column = 0; column < columns.size(); ++column) {
        const std::string_view name = columns[column].first;
        const auto count = [column](const HitBranch& branch) { return branch.counts()[column].second; };
        if (name == "decoded" || name == "stored" || name == "cut" || name == "late" ||
            std::ranges::any_of(ledger.hits, count)) {
            rows.front().emplace_back(name);
            for (std::size_t row = 0; row < ledger.hits.size(); ++row) {
                rows[row + 1].push_back(count_text(count(ledger.hits[row])));
            }
        }
    }
    return table_text(rows, 1) + '\n';
}

std::string channels_text(const NodeStatus& status) {
    std::vector<TableRow> rows = {
        {"channel", "socket", "messages in", "bytes in", "messages out", "bytes out", "dropped"}};
    for (const DeviceStatus& device : status.devices) {
        for (const ChannelStatus& channel : device.channels) {
            std::uint64_t dropped = 0;
            for (const auto& [reason, messages] : channel.dropped) {
                dropped += messages;
            }
            rows.push_back({fmt::format("{}.{}[{}]", channel.owner, channel.channel, channel.index),
                            fmt::format("{} {}", channel.type, channel.transport),
                            count_text(channel.messages_rx), size_text(channel.bytes_rx),
                            count_text(channel.messages_tx), size_text(channel.bytes_tx),
                            count_text(dropped)});
        }
    }
    return rows.size() == 1 ? "" : table_text(rows) + '\n';
}

/// All that is unusual about one device, but is no loss and has no column in the table.
std::string oddities_text(const std::string& name, const DeviceStatus& device) {
    std::string text;
    const auto remark = [&](std::uint64_t count, std::string_view what) {
        if (count != 0) {
            text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count_text(count), what);
        }
    };
    if (device.readout) {
        remark(device.readout->in_flight, "still in flight");
    }
    if (device.holding_counts) {
        remark(device.holding_counts->waiting, "still kept");
    }
    if (device.sends_unconfirmed) {
        remark(device.held, "sent, which nobody confirms");
    }
    constexpr std::string_view injected = "injected.";
    for (const CounterReading& counter : device.counters) {
        if (counter.name.starts_with(injected)) {
            remark(counter.value, fmt::format("injected ({})", counter.name.substr(injected.size())));
        }
    }
    if (!device.trouble.empty()) {
        text += (text.empty() ? "" : "; ") + device.trouble;
    }
    return text.empty() ? text : printable(name + ": " + text) + '\n';
}

std::string assessment_text(const NodeStatus& status) {
    const Assessment assessment = assess(status);
    std::string text;
    for (const Loss& loss : assessment.losses) {
        text += printable(describe(loss)) + '\n';
    }
    if (assessment.quality != Quality::good) {
        return text + fmt::format("The quality of the run is {}.\n", to_text(assessment.quality));
    }
    return failures(status).empty() ? text + "The ledger balances: every frame is accounted for.\n" : text;
}

std::string failures_text(const NodeStatus& status) {
    std::string text;
    for (const std::string& failure : failures(status)) {
        text += "  " + printable(failure) + '\n';
    }
    return text.empty() ? text : "\nThe run failed:\n" + text;
}

std::size_t width_of(std::string_view text) {
    return static_cast<std::size_t>(
        std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; }));
}

}  // namespace

std::string printable(std::string text) {
    std::replace_if(
        text.begin(), text.end(), [](unsigned char byte) { return byte < 0x20 || byte == 0x7f; }, '?');
    return text;
}

std::string cut_to(std::string text, std::size_t width) {
    // Removing a character's trailing bytes does not narrow the text, so no character is cut in two.
    while (width_of(text) > width) {
        text.pop_back();
    }
    return text;
}

std::string table_text(const std::vector<TableRow>& rows, std::size_t name_columns) {
    std::vector<std::size_t> widths(rows.front().size());
    for (const TableRow& row : rows) {
        for (std::size_t column = 0; column < row.size(); ++column) {
            widths[column] = std::max(widths[column], width_of(row[column]));
        }
    }
    std::string text;
    for (const TableRow& row : rows) {
        for (std::size_t column = 0; column < row.size(); ++column) {
            const std::string padding(widths[column] - width_of(row[column]), ' ');
            text += column == 0 ? "" : "  ";
            text += printable(column < name_columns ? row[column] + padding : padding + row[column]);
        }
        text += '\n';
    }
    return text;
}

std::string without_controls(std::string_view text) {
    std::string safe;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const auto code = static_cast<unsigned char>(text[at]);
        const auto next = static_cast<unsigned char>(at + 1 < text.size() ? text[at + 1] : 0);
        // U+0080 to U+009F, one of which does the work of an escape and a bracket.
        if (code == 0xc2 && next >= 0x80 && next < 0xa0) {
            safe += fmt::format("\\u{:04x}", next);
            ++at;
        } else if (code < ' ' || code == 0x7f) {
            safe += fmt::format("\\u{:04x}", code);
        } else {
            safe += text[at];
        }
    }
    return safe;
}

std::string summary_text(const NodeStatus& status) {
    const Ledger ledger = make_ledger(status);
    std::string text = fmt::format(
        "Run {} of {} {} after {}: {}\n{}\n", status.run, printable(status.node),
        status.complete ? "is complete" : "was cut short", duration_text(status.elapsed),
        traffic_text(totals_of(status), {}, status.elapsed), remarks_text(status.comment, status.tags));
    if (std::vector<NamedSource> sources = all_sources(status); !sources.empty()) {
        text += sources_text(std::move(sources)) + '\n';
    }
    text += devices_text(status, ledger) + '\n' + hits_text(status, ledger) + channels_text(status);
    for (std::size_t i = 0; i < status.devices.size(); ++i) {
        text += oddities_text(status.topology.devices[i].name, status.devices[i]);
    }
    text += assessment_text(status);
    for (const std::string& directory : status.directories) {
        text += "Recorded in " + printable(directory) + '\n';
    }
    return text + failures_text(status);
}

std::string remarks_text(const std::string& comment, std::span<const std::string> tags) {
    std::string listed;
    for (const std::string& tag : tags) {
        listed += (listed.empty() ? "" : ", ") + tag;
    }
    return (comment.empty() ? "" : "  Comment: " + printable(comment) + '\n') +
           (tags.empty() ? "" : "  Tags: " + printable(listed) + '\n');
}

std::string sources_text(std::vector<NamedSource> sources) {
    sort_sources(sources);
    std::string rest;
    if (sources.size() > most_source_rows) {
        std::stable_partition(sources.begin(), sources.end(), [](const NamedSource& source) {
            const SourceCounts& counts = source.counts;
            return is_overflow(counts) ||
                   (counts.missing | counts.repeated | counts.reordered | counts.resets) != 0;
        });
        rest = fmt::format("and {} more sources, which the JSON lists\n",
                           count_text(sources.size() - most_source_rows));
        sources.resize(most_source_rows);
    }
    std::vector<TableRow> rows = {
        {"readout", "source", "frames", "bytes", "missing", "repeated", "reordered", "resets"}};
    for (const NamedSource& source : sources) {
        const SourceCounts& counts = source.counts;
        const auto if_known = [&](std::uint64_t count) {
            return has_sequence(counts) ? count_text(count) : "-";
        };
        const std::string label = source_label(source);
        rows.push_back({source.device, label.empty() ? "all" : label, count_text(counts.frames),
                        size_text(counts.bytes), if_known(counts.missing), if_known(counts.repeated),
                        if_known(counts.reordered), if_known(counts.resets)});
    }
    return table_text(rows) + rest;
}

std::string progress_text(const NodeStatus& status, const NodeStatus& before, std::size_t width) {
    const Totals totals = totals_of(status);
    std::string text = fmt::format("{} {}: {}", to_text(status.state),
                                   duration_text(std::chrono::floor<std::chrono::seconds>(status.elapsed)),
                                   traffic_text(totals, totals_of(before), status.elapsed - before.elapsed));
    for (const Loss& loss : assess(status).losses) {
        if (loss.effect != LossEffect::chosen) {
            text += fmt::format(", {} {} at {}", count_text(loss.count), loss.kind, loss.device);
        }
    }
    for (std::size_t i = 0; i < status.devices.size(); ++i) {
        if (!status.devices[i].trouble.empty()) {
            text += fmt::format("; {}: {}", status.topology.devices[i].name, status.devices[i].trouble);
        }
    }
    return printable(cut_to(text, width));
}

}  // namespace weir::monitoring
