#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "cli/flags.h"
#include "cli/inputs.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/make_value.h"
#include "core/options/units.h"
#include "monitoring/report.h"
#include "monitoring/summary.h"
#include "recording/census.h"
#include "recording/row_reader.h"

namespace weir::cli {
namespace {

/// Past this many, the text only counts what was skipped. The JSON lists it all.
constexpr std::size_t most_faults_shown = 50;

/// The counts of all streams together.
struct Sums {
    Sums(const recording::Recording& recording, const std::vector<recording::StreamCensus>& streams) {
        // A stage that rewrites frames passes its readout's counts on. Those count once: from the readout's
        // own stream if that is here.
        std::map<std::tuple<std::uint64_t, std::string, std::string>, std::string> counted_stage;
        for (const recording::RecordedStream& stream : recording.streams()) {
            std::string& stage =
                counted_stage
                    .try_emplace({stream.run, stream.info.node, stream.info.device}, stream.info.stage)
                    .first->second;
            stage = std::min(stage, stream.info.stage);
        }
        for (std::size_t i = 0; i < streams.size(); ++i) {
            const recording::StreamCensus& stream = streams[i];
            const recording::RecordedStream& about = recording.streams()[i];
            frames += stream.frames;
            bytes += stream.bytes;
            not_recorded += stream.not_recorded;
            if (counted_stage.at({about.run, about.info.node, about.info.device}) != about.info.stage) {
                continue;
            }
            if (stream.missing) {
                missing = missing.value_or(0) + *stream.missing;
            }
            sources.insert(sources.end(), stream.sources.begin(), stream.sources.end());
        }
    }

    std::uint64_t frames = 0;
    ByteCount bytes = 0;
    std::optional<std::uint64_t> missing;
    std::uint64_t not_recorded = 0;
    std::vector<NamedSource> sources;
};

std::string counted(std::uint64_t count, std::string_view thing) {
    return fmt::format("{} {}{}", count_text(count), thing, count == 1 ? "" : "s");
}

/// The tables of one stream, and how many rows each has.
class TableCensus {
public:
    /// It has no tables.
    TableCensus() = default;

    /// Reads the whole input, and so sets its findings.
    explicit TableCensus(recording::FrameInput& input)
        : set_{.tables = recording::tables_in(input.format)}, rows_(set_.tables.size()) {
        recording::read_rows(input, [this](std::size_t table, std::size_t /*readout*/,
                                           const format::TableView& rows) { rows_[table] += rows.rows; });
        undecoded_ = input.findings.undecoded;
        undecoded_text_ = recording::undecoded_text(undecoded_);
    }

    void add_to(Value& json) const {
        Value& tables = json.set("tables", to_value(set_)["tables"]);
        for (std::size_t table = 0; table < rows_.size(); ++table) {
            tables.item(table)->set("rows", rows_[table]);
        }
        json.set("undecoded_frames", undecoded_.frames);
        json.set("undecoded_bytes", undecoded_.bytes);
    }

    std::string text() const {
        std::string text;
        for (std::size_t table = 0; table < rows_.size(); ++table) {
            std::vector<std::string> columns;
            for (const format::ColumnInfo& column : set_.tables[table].columns) {
                columns.push_back(fmt::format("{} {}{}", column.name,
                                              column.labels.empty() ? to_text(column.type) : "text",
                                              column.is_list ? "[]" : ""));
            }
            text += monitoring::without_controls(fmt::format("Table {}: {} of {}", set_.tables[table].name,
                                                             counted(rows_[table], "row"),
                                                             fmt::join(columns, ", "))) +
                    "\n";
        }
        return undecoded_.frames == 0 ? text : text + undecoded_text_ + "\n";
    }

private:
    format::TableSet set_;
    std::vector<std::uint64_t> rows_;
    /// Its cause may not outlive the input's format, so the text is made at once.
    format::Decoder::Undecoded undecoded_;
    std::string undecoded_text_;
};

/// Counts the rows that are stored. It decodes no frames.
TableCensus stored_tables_of(const recording::Recording& recording, std::size_t stream) {
    recording::FrameInput input{.recording = &recording,
                                .stream = stream,
                                .format = recording::format_of(recording.streams()[stream])};
    return input.format.stored_tables() != nullptr ? TableCensus(input) : TableCensus();
}

/// The size of the files, with all that they hold beside frames.
ByteCount stored_size(const recording::Recording& recording) {
    ByteCount size = 0;
    for (const recording::RecordedFile& file : recording.files()) {
        size += file.size;
    }
    return size;
}

Value if_known(bool known, std::uint64_t count) {
    return known ? Value(count) : Value();
}

void add_remarks(Value& entry, const recording::RecordedFile& file) {
    entry.set("comment", file.comment.empty() ? Value() : Value(file.comment));
    entry.set("tags", list_of(file.tags));
}

Value stream_json(const recording::RecordedStream& stream, const recording::StreamCensus& census) {
    Value entry;
    entry.set("id", fmt::format("{:016x}", stream.info.id));
    entry.set("node", stream.info.node);
    entry.set("device", stream.name());
    entry.set("readout", stream.info.device);
    entry.set("run", stream.run);
    entry.set("whole", census.totals.has_value());
    entry.set("frames", census.frames);
    entry.set("bytes", census.bytes);
    entry.set("missing", if_known(census.missing.has_value(), census.missing.value_or(0)));
    entry.set("not_recorded", census.not_recorded);
    entry.set("first_number", if_known(census.frames != 0, census.first));
    entry.set("last_number", if_known(census.frames != 0, census.last));
    entry.set("first_arrival_ns", if_known(census.frames != 0, census.earliest));
    entry.set("last_arrival_ns", if_known(census.frames != 0, census.latest));
    const bool whole = census.totals.has_value();
    const format::StreamTotals totals = census.totals.value_or(format::StreamTotals());
    entry.set("malformed", if_known(whole, totals.malformed));
    entry.set("skipped_bytes", if_known(whole, totals.skipped_bytes));
    entry.set("dropped", if_known(whole, totals.pool_full + totals.too_large));
    entry.set("format", parse_json(stream.info.format));
    return entry;
}

Value recording_json(const recording::Recording& recording,
                     const std::vector<recording::StreamCensus>& streams,
                     const std::vector<TableCensus>& tables) {
    const Sums sums(recording, streams);
    Value json;
    json.set("frames", sums.frames);
    json.set("bytes", sums.bytes);
    json.set("stored_bytes", stored_size(recording));
    json.set("complete", recording.complete());
    recording::write_quality(recording::judge(recording), json);
    json.set("damaged_chunks", recording.damage().size());
    json.set("missing", if_known(sums.missing.has_value(), sums.missing.value_or(0)));
    json.set("not_recorded", sums.not_recorded);
    add_remarks(json, recording.files().front());
    json.set("sources", monitoring::sources_report(sums.sources));
    Value& stream_list = json.set("streams", Value::list());
    for (std::size_t i = 0; i < streams.size(); ++i) {
        tables[i].add_to(stream_list.push(stream_json(recording.streams()[i], streams[i])));
    }
    Value& files = json.set("files", Value::list());
    for (const recording::RecordedFile& file : recording.files()) {
        Value& entry = files.push({});
        entry.set("path", file.path);
        entry.set("size", file.size);
        entry.set("node", file.node);
        entry.set("device", file.device);
        entry.set("run", file.run);
        entry.set("part", file.part);
        entry.set("complete", file.complete);
        add_remarks(entry, file);
    }
    json.set("absent", list_of(recording.absent()));
    Value& damage = json.set("damage", Value::list());
    for (const recording::Damage& piece : recording.damage()) {
        Value& entry = damage.push({});
        entry.set("path", piece.path);
        entry.set("offset", piece.offset);
        entry.set("size", piece.size);
        entry.set("cause", piece.cause);
    }
    return json;
}

/// The stream's name, with as much more as it takes to tell where its frames come from.
std::string title_of(const recording::Recording& recording, const recording::RecordedStream& stream) {
    const bool is_foreign = std::ranges::any_of(recording.files(), [&](const recording::RecordedFile& file) {
        return !file.node.empty() && file.node != stream.info.node;
    });
    return stream.name() + (stream.info.stage.empty() ? "" : " (from " + stream.info.device + ")") +
           (is_foreign && !stream.info.node.empty() ? " of node " + stream.info.node : "");
}

std::string quality_text(const recording::RecordingQuality& verdict) {
    std::string text = fmt::format("Quality: {}\n", to_text(verdict.quality));
    for (const auto& [node, losses] : verdict.nodes) {
        for (const Loss& loss : losses) {
            text += fmt::format("  {}{}\n", node.empty() ? "" : "node '" + node + "', ", describe(loss));
        }
    }
    for (const std::string& error : verdict.errors) {
        text += fmt::format("  {}\n", error);
    }
    return text;
}

std::string stream_text(const std::string& title, const recording::RecordedStream& stream,
                        const recording::StreamCensus& census) {
    std::string text = fmt::format("Run {}, {}: {}, {}", stream.run, title, counted(census.frames, "frame"),
                                   size_text(census.bytes));
    if (census.frames != 0) {
        const auto span =
            static_cast<std::int64_t>(std::min<WallTime>(census.latest - census.earliest, INT64_MAX));
        text += fmt::format(", over {}", duration_text(Duration(span)));
    }
    if (census.missing) {
        text += fmt::format("; {} missing", count_text(*census.missing));
    }
    text += fmt::format("; {} not recorded\n", count_text(census.not_recorded));
    if (!census.totals && census.frames != 0) {
        text += fmt::format("  This is a part of the stream: the counts are of its frames {} to {}.\n",
                            count_text(census.first), count_text(census.last));
    } else if (census.totals && census.not_recorded != 0) {
        text += "  The table counts all that the readout acquired, recorded or not.\n";
    }
    return text;
}

void print_recording(const recording::Recording& recording,
                     const std::vector<recording::StreamCensus>& streams,
                     const std::vector<TableCensus>& tables) {
    const Sums sums(recording, streams);
    const std::size_t damaged = recording.damage().size();
    const char* const lack = recording.absent().empty() ? "unfinished" : "incomplete";
    fmt::print("{}, {}, {}: {}, {}\n", counted(recording.files().size(), "file"),
               counted(sums.frames, "frame"), size_text(sums.bytes), recording.complete() ? "complete" : lack,
               damaged == 0 ? "no damage" : counted(damaged, "damaged chunk"));
    const ByteCount stored = stored_size(recording);
    fmt::print("Stored in {}{}\n", size_text(stored),
               stored < sums.bytes ? fmt::format(", compressed {:.2f} to 1", static_cast<double>(sums.bytes) /
                                                                                 static_cast<double>(stored))
                                   : "");
    fmt::print("{}", quality_text(recording::judge(recording)));
    for (std::size_t i = 0; i < streams.size(); ++i) {
        const recording::RecordedStream& stream = recording.streams()[i];
        fmt::print("\n{}", stream_text(title_of(recording, stream), stream, streams[i]));
        if (const std::vector<std::size_t>& files = stream.files; !files.empty()) {
            const recording::RecordedFile& file = recording.files()[files.front()];
            fmt::print("{}", monitoring::remarks_text(file.comment, file.tags));
        }
        fmt::print("{}", tables[i].text());
        if (!streams[i].sources.empty()) {
            fmt::print("{}", monitoring::sources_text(streams[i].sources));
        }
    }
    const std::vector<std::string> faults = recording.faults();
    for (std::size_t i = 0; i < std::min(faults.size(), most_faults_shown); ++i) {
        fmt::print("{}{}\n", i == 0 ? "\n" : "", faults[i]);
    }
    if (faults.size() > most_faults_shown) {
        fmt::print("and {} more, which --json lists\n", count_text(faults.size() - most_faults_shown));
    }
}

int inspect_recording(const Arguments& arguments) {
    if (arguments.has("--format") || arguments.has("--udp-port")) {
        throw UsageError(
            "--format and --udp-port are for a capture or a raw stream; a recording has its format");
    }
    recording::Recording recording(arguments.all("PATH"));
    recording.choose_nodes(arguments.all("--node"));
    const std::vector<recording::StreamCensus> streams = recording::take_census(recording);
    std::vector<TableCensus> tables;
    for (std::size_t stream = 0; stream < streams.size(); ++stream) {
        tables.push_back(stored_tables_of(recording, stream));
    }
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(recording_json(recording, streams, tables), 2));
    } else {
        print_recording(recording, streams, tables);
    }
    return recording.faults().empty() ? 0 : 1;
}

Value file_json(const recording::FileCensus& census, const TableCensus& tables) {
    Value json;
    json.set("frames", census.frames);
    json.set("bytes", census.bytes);
    json.set("malformed", census.malformed);
    json.set("skipped_bytes", census.skipped_bytes);
    write_assessment(census.assessment, json);
    json.set("sources", monitoring::sources_report(census.sources));
    Value& ports = json.set("udp_ports", Value::map());
    for (const auto& [port, datagrams] : census.ports) {
        ports.set(std::to_string(port), datagrams);
    }
    tables.add_to(json);
    json.set("warnings", list_of(census.warnings));
    return json;
}

int inspect_file(const std::string& path, const Arguments& arguments) {
    Inputs inputs({path}, arguments, Inputs::Need::formats);
    inputs.require_format(arguments);
    recording::FrameInput& input = inputs.streams().front();
    TableCensus tables;
    if (inputs.has_readable_tables()) {
        tables = TableCensus(input);
    } else {
        recording::read_frames(input, [](const recording::RecordedFrame& /*frame*/) {});
    }
    recording::FileCensus& census = *input.findings.census;
    const std::string& device = input.name;
    for (NamedSource& source : census.sources) {
        source.device = device;
    }
    for (Loss& loss : census.assessment.losses) {
        loss.device = device;
    }
    for (const std::string& warning : census.warnings) {
        log_warning("{}", warning);
    }
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(file_json(census, tables), 2));
    } else {
        fmt::print("{}, {}: {}\n", counted(census.frames, "frame"), size_text(census.bytes),
                   census.is_capture ? counted(census.malformed, "malformed datagram")
                                     : counted(census.skipped_bytes, "skipped byte"));
        if (census.is_capture) {
            fmt::print("{}\n", recording::ports_text(census.ports));
        }
        fmt::print("Quality: {}\n", to_text(census.assessment.quality));
        for (const Loss& loss : census.assessment.losses) {
            fmt::print("  {}\n", describe(loss));
        }
        fmt::print("{}", tables.text());
        if (!census.sources.empty()) {
            fmt::print("\n{}", monitoring::sources_text(census.sources));
        }
    }
    return census.frames != 0 && !census.is_damaged ? 0 : 1;
}

int inspect(const Arguments& arguments) {
    const std::vector<std::string> paths = arguments.all("PATH");
    const std::string& path = paths.front();
    const bool recorded = is_recorded(path);
    if (!recorded && paths.size() > 1) {
        throw UsageError(path + " is not a recording; captures and raw streams are inspected one at a time");
    }
    return recorded ? inspect_recording(arguments) : inspect_file(path, arguments);
}

}  // namespace

Command inspect_command() {
    return {.name = "inspect",
            .summary = "Check and summarise a recording, a capture or a raw stream",
            .parameters = {{.names = "PATH",
                            .help = "Recording files or directories, or one capture or raw stream",
                            .required = true,
                            .repeats = true},
                           {"--json", "Print JSON"},
                           repeated("--node", "Only the streams that come from this node; may be repeated",
                                    "NAME"),
                           {"--format", "The frames of a capture or stream: a preset, a YAML file or YAML",
                            "FORMAT"},
                           {"--udp-port", "Take only a capture's datagrams to this port", "PORT"}},
            .run = inspect,
            .footer =
                "Examples:\n"
                "  weir inspect data/run-000001\n"
                "  weir inspect beam.pcapng --format srs --udp-port 6006\n"
                "  weir inspect module0.raw --format '{preset: sls, length: 524400}'"};
}

}  // namespace weir::cli
