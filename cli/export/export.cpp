#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "cli/export/frame_export.h"
#include "cli/export/output_file.h"
#include "cli/export/table_export.h"
#include "cli/flags.h"
#include "core/error.h"
#include "core/log.h"
#include "core/module.h"
#include "core/options/options.h"
#include "recording/census.h"
#include "recording/hdf5/hdf5_export.h"
#include "recording/paths.h"

namespace weir::cli {
namespace {

constexpr std::uint16_t default_port = 6006;

/// Refuses flags that do not go together.
void check_export_flags(const Arguments& arguments, const std::string& kind) {
    const std::array<std::string_view, 5> kinds = {"csv", "hdf5", "tables", "raw", "pcap"};
    if (std::ranges::count(kinds, kind) == 0) {
        throw UsageError(fmt::format("--to: cannot write '{}'{}", kind,
                                     kind == "parquet" || kind == "root"
                                         ? "; the Python package does, as docs/guide/python.md shows"
                                         : suggestion(kind, kinds)));
    }
    const bool is_plain = kind == "raw" || kind == "pcap";
    if (kind != "csv" && !arguments.has("--output")) {
        throw UsageError(fmt::format("--output is required with --to {}", kind));
    }
    if (is_plain && arguments.has("--table")) {
        throw UsageError("--table goes with --to csv, hdf5 or tables");
    }
    if (arguments.has("--no-tables") && (kind != "hdf5" || arguments.has("--table"))) {
        throw UsageError("--no-tables goes with --to hdf5, and not with --table");
    }
    if (arguments.has("--as-sent") &&
        (!is_plain || arguments.has("--source") || arguments.has("--frames") || arguments.has("--format"))) {
        throw UsageError(
            "--as-sent goes with --to raw or --to pcap, and not with --source, --frames or --format");
    }
    if (kind != "pcap" && arguments.has("--udp-port") && is_recorded(arguments.all("PATH").front())) {
        throw UsageError("--udp-port goes with --to pcap, or with a capture as the input");
    }
}

/// The last part of an input's path, without a recording's or a capture's suffixes.
std::string stem_of(std::string path) {
    path.erase(path.find_last_not_of('/') + 1);
    std::string name = path.substr(path.rfind('/') + 1);
    if (recording::has_recording_name(name)) {
        name.erase(name.rfind(recording::recording_suffix));
    }
    for (const std::string_view suffix : {".gz", ".pcapng", ".pcap"}) {
        if (name.ends_with(suffix)) {
            name.erase(name.rfind(suffix));
        }
    }
    return name;
}

/// `--output`, or if that is a directory, a file in it that is named after the input.
std::string output_path(const Arguments& arguments, const std::string& kind) {
    std::string output = arguments.get("--output").value_or("-");
    struct stat status {};
    const bool directory = output != "-" && ::stat(output.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
    if (!directory && !output.ends_with('/')) {
        return output;
    }
    const std::vector<std::string> inputs = arguments.all("PATH");
    const std::string stem = stem_of(inputs.front());
    const auto agrees = [&stem](const std::string& input) { return stem_of(input) == stem; };
    if (stem.find_first_not_of('.') == std::string::npos ||
        !std::all_of(inputs.begin(), inputs.end(), agrees)) {
        throw UsageError(
            fmt::format("--output: {} is a directory, and the inputs have no one name to give to a "
                        "file in it; name the file",
                        output));
    }
    recording::make_directories(output);
    return fmt::format("{}{}{}.{}", output, output.ends_with('/') ? "" : "/", stem,
                       kind == "hdf5" ? "h5" : kind);
}

void protect_inputs(const Inputs& inputs, const std::string& output) {
    if (const std::optional<std::string> input = inputs.find_file(output)) {
        throw UsageError(fmt::format("the output would overwrite the input {}", *input));
    }
    if (output != "-" && recording::is_recording(output)) {
        throw UsageError(fmt::format("the output would overwrite the recording {}", output));
    }
}

/// One export, from the choice of its inputs to its verdict.
class Export {
public:
    Export(const Arguments& arguments, const std::string& kind)
        : arguments_(arguments),
          kind_(kind),
          inputs_(arguments.all("PATH"), arguments,
                  kind == "raw" || kind == "pcap" ? Inputs::Need::bytes : Inputs::Need::tables),
          path_(output_path(arguments, kind)) {
        inputs_.require_format(arguments);
        protect_inputs(inputs_, path_);
    }

    /// Returns the exit status.
    int run() {
        if (kind_ == "hdf5") {
            write_hdf5();
        } else if (kind_ == "csv" || kind_ == "tables") {
            write_tables();
        } else {
            write_plain();
        }
        // A chunk whose head is damaged may lie outside the stretches that the cursors have walked. The HDF5
        // writer has already looked there.
        if (inputs_.recording() != nullptr && kind_ != "hdf5") {
            inputs_.recording()->survey();
        }
        return report();
    }

private:
    void write_plain() {
        const std::optional<std::uint16_t> port =
            kind_ == "pcap" ? std::optional(udp_port_of(arguments_).value_or(default_port)) : std::nullopt;
        if (write_frames(inputs_, path_, port, arguments_.has("--as-sent")) == 0) {
            log_warning("there was no frame to export");
        }
    }

    void write_tables() {
        const TableChoice choice = choose_tables(inputs_, arguments_, kind_ == "csv");
        choice.require_distinct_names();
        has_tables_ = true;
        if ((kind_ == "csv" ? write_csv(choice, path_) : write_table_frames(choice, path_)) == 0) {
            log_info("there was no row to export");
        }
    }

    /// A recording's frames are written beside its tables. Those of a file are at hand in that file.
    void write_hdf5() {
        struct stat status {};
        if (path_ == "-" || (::stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode))) {
            throw UsageError("--to hdf5 needs a regular file as its output, not a pipe or a device");
        }
        const auto& module = load_module<recording::Hdf5Module>({"hdf5", "libhdf5-dev", "libhdf5-103-1"});
        has_tables_ = arguments_.has("--table") ||
                      (!arguments_.has("--no-tables") && !table_names(inputs_.streams()).empty());
        keeps_frames_ = !has_tables_ || (inputs_.recording() != nullptr && !arguments_.has("--table"));
        has_tables_ = has_tables_ && (!keeps_frames_ || inputs_.has_readable_tables());

        recording::Hdf5Contents contents{.recording = inputs_.recording(),
                                         .verdict = [this] { return verdict(); }};
        for (recording::FrameInput& input : inputs_.streams()) {
            if (keeps_frames_ && (!has_tables_ || input.format.stored_tables() == nullptr)) {
                contents.frames.push_back(&input);
            }
        }
        std::optional<TableChoice> choice;
        if (has_tables_) {
            choice.emplace(choose_tables(inputs_, arguments_, false));
            for (const format::TableInfo& table : choice->set().tables) {
                contents.tables.push_back({&table, choice->devices_of(contents.tables.size())});
            }
            contents.read_rows = [&choice](const recording::RowVisitor& visit) { choice->read(visit); };
        }
        if (module.write(contents, path_) == 0) {
            log_warning("there was no {} to export", keeps_frames_ ? "frame" : "row");
        }
    }

    /// The damage that has kept data out of the output, or with `serious` false, all other warnings.
    std::vector<std::string> findings(bool serious) {
        std::vector<std::string> lines;
        if (serious && inputs_.recording() != nullptr) {
            lines = inputs_.recording()->faults();
        }
        for (const recording::FrameInput& input : inputs_.streams()) {
            std::ranges::copy(serious ? input.findings.faults : input.findings.warnings,
                              std::back_inserter(lines));
            const bool is_kept = keeps_frames_ && input.format.stored_tables() == nullptr;
            if (input.findings.undecoded.frames != 0 && serious != is_kept) {
                lines.push_back(input.title() + ": " + recording::undecoded_text(input.findings.undecoded));
            }
        }
        return lines;
    }

    recording::RecordingQuality quality() {
        if (inputs_.recording() != nullptr) {
            return recording::judge(*inputs_.recording());
        }
        Assessment all;
        for (const recording::FrameInput& input : inputs_.streams()) {
            const Assessment own = input.findings.census ? input.findings.census->assessment : Assessment();
            all.quality = std::max(all.quality, own.quality);
            for (Loss loss : own.losses) {
                loss.device = input.name;
                all.add(loss);
            }
        }
        return {.quality = all.quality, .nodes = {{"", all.losses}}};
    }

    Value verdict() {
        Value map = map_of({{"faults", list_of(findings(true))}});
        recording::write_quality(quality(), map);
        return map;
    }

    int report() {
        const std::vector<std::string> faults = findings(true);
        for (const std::vector<std::string>& lines : {findings(false), faults}) {
            for (const std::string& line : lines) {
                log_warning("{}", line);
            }
        }
        const recording::RecordingQuality run =
            inputs_.recording() ? quality() : recording::RecordingQuality();
        for (const recording::RecordingQuality::NodeLosses& node : run.nodes) {
            for (const Loss& loss : node.losses) {
                if (has_tables_ && loss.effect != LossEffect::chosen) {
                    log_warning("in the recorded run, {}", describe(loss));
                }
            }
        }
        if (faults.empty() && run.quality != Quality::good) {
            log_warning("the recording's quality is '{}': `weir inspect` says why", to_text(run.quality));
        }
        return faults.empty() ? 0 : 1;
    }

    const Arguments& arguments_;
    std::string kind_;
    Inputs inputs_;
    std::string path_;
    bool has_tables_ = false;
    /// Whether an HDF5 file gets the frames, so that those which cannot be decoded are not lost.
    bool keeps_frames_ = false;
};

int export_data(const Arguments& arguments) {
    const std::string kind = *arguments.get("--to");
    check_export_flags(arguments, kind);
    try {
        return Export(arguments, kind).run();
    } catch (const OutputFile::ReaderGone&) {
        return 0;
    }
}

}  // namespace

Command export_command() {
    return {
        .name = "export",
        .summary = "Write out the tables or frames of recordings, captures or raw files",
        .parameters = {{.names = "PATH",
                        .help = "Recording files or directories, or captures or raw files",
                        .required = true,
                        .repeats = true},
                       {.names = "--to",
                        .help = "csv (one table), hdf5, tables (binary), raw (frames end to end) or pcap",
                        .value = "KIND",
                        .required = true,
                        .choices = "csv hdf5 tables raw pcap"},
                       {"-o,--output",
                        "The file to write, DIR/ to name it after the input, or - for standard output, "
                        "as CSV does by default",
                        "FILE"},
                       {.names = "--table",
                        .help = "Only this table. For CSV the default is hits, or the only one",
                        .value = "NAME",
                        .choices = "hits events untimed"},
                       {"--format",
                        "The frames of a capture or raw file, or a new format for a recording: a preset, a "
                        "YAML file or YAML",
                        "FORMAT"},
                       {"--udp-port",
                        "Take only a capture's datagrams to this port. Also the first port in a pcap "
                        "(default 6006)",
                        "PORT"},
                       repeated("--device", "Only this readout's or stage's data; may be repeated", "NAME"),
                       repeated("--node", "Only the data that comes from this node; may be repeated", "NAME"),
                       repeated("--source",
                                "Only this source's data, such as fec=2 or address=10.0.0.2; may be repeated",
                                "ID"),
                       {"--stream", "Only the recorded stream with this id", "ID"},
                       {"--frames", "Only the frames with these numbers, such as 1000..1999", "RANGE"},
                       {"--no-tables", "Write only frames to HDF5, and decode nothing"},
                       {"--as-sent", "Also what fits no frame, in its place: all that the board sent"}},
        .run = export_data,
        .footer =
            "Examples:\n"
            "  weir export data/run-000001 --to csv --table hits -o hits.csv\n"
            "  weir export beam.pcapng --format srs --udp-port 6006 --to hdf5 -o beam.h5\n"
            "  weir export data/run-000001 --to raw -o frames.bin\n"
            "  weir export /disk1/run-000007 /disk2/run-000007 --source fec=2 --to pcap -o fec2.pcap"};
}

}  // namespace weir::cli
