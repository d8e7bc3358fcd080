#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <memory>

#include "cli/export/as_sent.h"
#include "cli/export/output_file.h"
#include "cli/flags.h"
#include "core/error.h"
#include "core/log.h"
#include "core/module.h"
#include "core/options/options.h"
#include "core/options/units.h"
#include "recording/capture/pcap_headers.h"
#include "recording/census.h"
#include "recording/hdf5/hdf5_export.h"
#include "recording/paths.h"
#include "recording/quality.h"
#include "recording/sender_cursor.h"

namespace weir::cli {
namespace {

constexpr std::uint16_t default_port = 6006;

/// What one `--source` asks for. The address is empty if any will do.
struct WantedSource {
    SourceId fields;
    std::string address;
};

WantedSource parse_wanted_source(std::string text) {
    constexpr std::string_view key = ",address=";
    text.insert(0, ",");
    const std::size_t start = std::min(text.find(key), text.size());
    const std::string pair = text.substr(start, text.find(',', start + 1) - start);
    // A number is the value of a format's own field of that name.
    if (pair.find_first_of(".:") == std::string::npos) {
        return {parse_source(text.substr(1)), ""};
    }
    text.erase(start, pair.size());
    return {text.empty() ? SourceId() : parse_source(text.substr(1)), pair.substr(key.size())};
}

/// The frames that are wanted of one stream.
class Selection {
public:
    /// With no `sources` that is all of them. A source whose fields or address the stream lacks matches
    /// nothing.
    Selection(const recording::Recording& recording, std::size_t stream,
              const std::vector<WantedSource>& sources)
        : stream_(stream),
          all_(sources.empty()),
          format_(all_ ? format::Format() : recording::format_of(recording.streams()[stream])),
          senders_(std::make_unique<recording::SenderCursor>(recording, stream)) {
        for (const WantedSource& source : sources) {
            Alternative wanted;
            for (const auto& [name, value] : source.fields) {
                if (const format::Field* field = format_.field(name)) {
                    wanted.tests.push_back({field, value});
                }
            }
            for (const IpAddress& address : senders_->addresses()) {
                wanted.sender = address.text() == source.address ? address : wanted.sender;
            }
            if (wanted.tests.size() == source.fields.size() &&
                wanted.sender.empty() == source.address.empty()) {
                alternatives_.push_back(std::move(wanted));
            }
        }
    }

    std::size_t stream() const { return stream_; }
    const format::Format& format() const { return format_; }
    const recording::SenderCursor& senders() const { return *senders_; }

    bool wants(const recording::RecordedFrame& frame) const {
        const auto holds = [&](const Test& test) {
            return test.field->read(frame.bytes.data()) == test.value;
        };
        const auto matches = [&](const Alternative& wanted) {
            return std::ranges::all_of(wanted.tests, holds) &&
                   (wanted.sender.empty() || wanted.sender == senders_->sender_of(frame.number));
        };
        return all_ ||
               (frame.bytes.size() >= format_.header() && std::ranges::any_of(alternatives_, matches));
    }

private:
    struct Test {
        const format::Field* field;
        std::uint64_t value;
    };

    struct Alternative {
        std::vector<Test> tests;
        IpAddress sender;
    };

    std::size_t stream_;
    bool all_;
    format::Format format_;
    std::unique_ptr<recording::SenderCursor> senders_;
    std::vector<Alternative> alternatives_;
};

void require_known(std::string_view flag, std::string_view what, std::string_view name,
                   std::vector<std::string_view> known) {
    std::sort(known.begin(), known.end());
    known.erase(std::unique(known.begin(), known.end()), known.end());
    if (std::find(known.begin(), known.end(), name) == known.end()) {
        throw UsageError(fmt::format("{}: the recording has no {} '{}'{}", flag, what, name,
                                     known.empty() ? "" : suggestion(name, known)));
    }
}

std::vector<Selection> select(const recording::Recording& recording, const Arguments& arguments) {
    const std::vector<std::string> devices = arguments.all("--device");
    std::vector<WantedSource> sources;
    for (const std::string& text : arguments.all("--source")) {
        sources.push_back(parse_wanted_source(text));
    }

    std::vector<Selection> selections;
    std::vector<std::string_view> readouts;
    std::vector<std::string_view> fields;
    std::vector<std::string> addresses;
    for (std::size_t i = 0; i < recording.streams().size(); ++i) {
        const recording::RecordedStream& stream = recording.streams()[i];
        readouts.insert(readouts.end(), {stream.name(), stream.info.device});
        const auto names_it = [&](const std::string& device) {
            return answers_to(recording.streams(), stream, device);
        };
        if (devices.empty() || std::ranges::any_of(devices, names_it)) {
            const std::vector<std::string_view> names =
                selections.emplace_back(recording, i, sources).format().field_names();
            fields.insert(fields.end(), names.begin(), names.end());
            std::ranges::transform(selections.back().senders().addresses(), std::back_inserter(addresses),
                                   &IpAddress::text);
        }
    }
    for (const std::string& device : devices) {
        require_known("--device", "readout", device, readouts);
    }
    for (const WantedSource& source : sources) {
        if (!source.address.empty()) {
            require_known("--source", "source with the address", source.address,
                          {addresses.begin(), addresses.end()});
        }
        for (const auto& [name, value] : source.fields) {
            require_known("--source", "field", name, fields);
        }
    }
    return selections;
}

void protect_recordings(const recording::Recording& recording, const std::string& output) {
    struct stat target {};
    if ((output == "-" ? ::fstat(STDOUT_FILENO, &target) : ::stat(output.c_str(), &target)) != 0) {
        return;
    }
    for (const recording::RecordedFile& file : recording.files()) {
        struct stat input {};
        if (::stat(file.path.c_str(), &input) == 0 && input.st_dev == target.st_dev &&
            input.st_ino == target.st_ino) {
            throw UsageError(fmt::format("the output would overwrite the input {}", file.path));
        }
    }
    if (output != "-" && recording::is_recording(output)) {
        throw UsageError(fmt::format("the output would overwrite the recording {}", output));
    }
}

/// The name of a stream's device, and its node.
using Maker = std::pair<std::string, std::string>;

Maker maker_of(const recording::RecordedStream& stream) {
    return {stream.name(), stream.info.node};
}

/// A port for each readout, so that a replay can tell them apart.
std::map<Maker, std::uint16_t> assign_ports(const recording::Recording& recording,
                                            const std::vector<Selection>& selections, std::size_t first) {
    std::map<Maker, std::uint16_t> ports;
    for (const Selection& selection : selections) {
        ports[maker_of(recording.streams()[selection.stream()])];
    }
    if (first + ports.size() > UINT16_MAX + 1) {
        throw UsageError(
            fmt::format("--udp-port: {} readouts need as many ports from {} on", ports.size(), first));
    }
    for (auto& [maker, port] : ports) {
        port = static_cast<std::uint16_t>(first++);
        if (ports.size() > 1) {
            log_info("the frames of '{}' go to UDP port {} (node '{}')", maker.first, port, maker.second);
        }
    }
    return ports;
}

/// Writes bare frames, or with a port, one datagram for each. Returns how many.
std::uint64_t write_frames(const recording::Recording& recording, const Selection& selection,
                           std::optional<std::uint16_t> port, OutputFile& output) {
    std::uint64_t count = 0;
    recording::FrameCursor cursor = recording.frames(selection.stream());
    for (auto frames = cursor.next(); !frames.empty(); frames = cursor.next()) {
        for (const recording::RecordedFrame& frame : frames) {
            if (!selection.wants(frame)) {
                continue;
            }
            if (port && frame.bytes.size() > recording::longest_udp_payload) {
                throw Error(fmt::format(
                    "frame {} of '{}' has {} bytes, and a UDP datagram holds at most {}; use --to raw",
                    frame.number, recording.streams()[selection.stream()].name(),
                    count_text(frame.bytes.size()), count_text(recording::longest_udp_payload)));
            }
            if (port) {
                output.write(recording::pcap_datagram_header(frame.bytes.size(), *port, frame.arrival));
            }
            output.write(frame.bytes);
            ++count;
        }
    }
    return count;
}

/// With `lacks`, it writes all that the boards sent, and adds a line for each stream of which that is not all
/// there.
std::uint64_t write_plain(const recording::Recording& recording, const std::vector<Selection>& selections,
                          std::optional<std::uint16_t> pcap_port, const std::string& path,
                          std::vector<std::string>* lacks) {
    std::map<Maker, std::uint16_t> ports;
    if (pcap_port) {
        ports = assign_ports(recording, selections, *pcap_port);
    }
    OutputFile output(path);
    if (pcap_port) {
        output.write(recording::pcap_file_header());
    }
    std::uint64_t frames = 0;
    for (const Selection& selection : selections) {
        const Maker maker = maker_of(recording.streams()[selection.stream()]);
        const auto port = pcap_port ? std::optional(ports[maker]) : std::nullopt;
        if (lacks == nullptr) {
            frames += write_frames(recording, selection, port, output);
            continue;
        }
        const AsSent written = write_as_sent(recording, selection.stream(), port, output);
        frames += written.pieces;
        if (!written.lack.empty()) {
            lacks->push_back(written.lack);
        }
    }
    output.close();
    // A chunk whose head is damaged may lie outside the stretches that the cursors have walked.
    recording.survey();
    return frames;
}

std::uint64_t write_hdf5(const recording::Recording& recording, const std::vector<Selection>& selections,
                         const std::string& path) {
    struct stat status {};
    if (path == "-" || (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode))) {
        throw UsageError("--to hdf5 needs a regular file as its output, not a pipe or a device");
    }
    std::vector<recording::ExportedStream> streams;
    for (const Selection& selection : selections) {
        streams.push_back({selection.stream(), std::bind_front(&Selection::wants, &selection)});
    }
    return load_module<recording::Hdf5Module>({"hdf5", "libhdf5-dev", "libhdf5-103-1"})
        .write(recording, streams, path);
}

/// The last part of an input's path, without a recording's suffixes.
std::string stem_of(std::string path) {
    path.erase(path.find_last_not_of('/') + 1);
    std::string name = path.substr(path.rfind('/') + 1);
    if (recording::has_recording_name(name)) {
        name.erase(name.rfind(recording::recording_suffix));
    }
    return name;
}

/// `--output`, or if that is a directory, a file in it that is named after the input.
std::string output_path(const Arguments& arguments, const std::string& kind) {
    std::string output = *arguments.get("--output");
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

int export_frames(const Arguments& arguments) {
    const std::string kind = *arguments.get("--to");
    const std::array<std::string_view, 3> kinds = {"raw", "pcap", "hdf5"};
    if (std::find(kinds.begin(), kinds.end(), kind) == kinds.end()) {
        throw UsageError(fmt::format("--to: cannot write '{}'{}", kind, suggestion(kind, kinds)));
    }
    std::optional<std::uint16_t> port = udp_port_of(arguments);
    if (kind == "pcap") {
        port = port.value_or(default_port);
    } else if (port) {
        throw UsageError("--udp-port goes with --to pcap");
    }

    const bool as_sent = arguments.has("--as-sent");
    if (as_sent && (kind == "hdf5" || arguments.has("--source"))) {
        throw UsageError("--as-sent goes with --to raw or --to pcap, and not with --source");
    }

    recording::Recording recording(arguments.all("PATH"));
    recording.choose_nodes(arguments.all("--node"));
    std::vector<Selection> selections = select(recording, arguments);
    const auto is_no_boards = [&](const Selection& selection) {
        return is_made_by_stage(recording.streams()[selection.stream()]);
    };
    if (as_sent && std::erase_if(selections, is_no_boards) != 0 && selections.empty()) {
        throw UsageError("--as-sent: these are frames that a stage has made, and not those of a board");
    }
    const std::string path = output_path(arguments, kind);
    protect_recordings(recording, path);
    std::vector<std::string> lacks;
    const std::uint64_t frames =
        kind == "hdf5" ? write_hdf5(recording, selections, path)
                       : write_plain(recording, selections, port, path, as_sent ? &lacks : nullptr);
    if (frames == 0) {
        log_warning("there was no frame to export");
    }

    for (const Selection& selection : selections) {
        if (selection.senders().has_met_unknown()) {
            lacks.push_back(
                fmt::format("frames of '{}' are left out, as these files do not say who sent them",
                            recording.streams()[selection.stream()].name()));
        }
    }
    std::vector<std::string> faults = recording.faults();
    faults.insert(faults.end(), lacks.begin(), lacks.end());
    for (const std::string& fault : faults) {
        log_warning("{}", fault);
    }
    if (const Quality quality = recording::judge(recording).quality;
        faults.empty() && quality != Quality::good) {
        log_warning("the recording's quality is '{}': `weir inspect` says why", to_text(quality));
    }
    return faults.empty() ? 0 : 1;
}

}  // namespace

Command export_command() {
    return {
        .name = "export",
        .summary = "Write a recording's frames out, each once, in the order acquired",
        .parameters =
            {{.names = "PATH", .help = "Recording files or directories", .required = true, .repeats = true},
             {.names = "--to",
              .help = "raw (frames end to end), pcap (a UDP datagram each) or hdf5",
              .value = "KIND",
              .required = true,
              .choices = "raw pcap hdf5"},
             {.names = "-o,--output",
              .help = "The file to write, DIR/ to name it after the input, or - for standard output",
              .value = "FILE",
              .required = true},
             {.names = "--device",
              .help = "Only this readout's or stage's frames; may be repeated",
              .value = "NAME",
              .repeats = true},
             {.names = "--node",
              .help = "Only the frames that come from this node; may be repeated",
              .value = "NAME",
              .repeats = true},
             {.names = "--source",
              .help = "Only this source's frames, such as fec=2 or address=10.0.0.2; may be repeated",
              .value = "ID",
              .repeats = true},
             {"--as-sent", "Also what fits no frame, in its place: all that the board sent"},
             {"--udp-port", "The first readout's port in a pcap (default 6006)", "PORT"}},
        .run = export_frames,
        .footer =
            "Examples:\n"
            "  weir export data/run-000001 --to raw -o frames.bin\n"
            "  weir export data/run-000001 --to hdf5 -o hdf5/\n"
            "  weir export /disk1/run-000007 /disk2/run-000007 --source fec=2 --to pcap -o fec2.pcap"};
}

}  // namespace weir::cli
