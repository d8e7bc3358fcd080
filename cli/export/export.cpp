#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <memory>

#include "cli/export/output_file.h"
#include "cli/flags.h"
#include "core/error.h"
#include "core/log.h"
#include "core/module.h"
#include "core/options/options.h"
#include "core/options/units.h"
#include "recording/census.h"
#include "recording/hdf5/hdf5_export.h"
#include "recording/paths.h"
#include "recording/sent_cursor.h"

namespace weir::cli {
namespace {

constexpr std::uint16_t default_port = 6006;

/// What one `--source` asks for. The address is empty if any will do.
struct WantedSource {
    SourceId fields;
    std::string address;
};

WantedSource parse_wanted_source(const std::string& given) {
    constexpr std::string_view key = ",address=";
    std::string text = fmt::format(",{}", given);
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
                           const std::uint16_t* port, OutputFile& output) {
    std::uint64_t count = 0;
    recording::FrameCursor cursor = recording.frames(selection.stream());
    for (auto frames = cursor.next(); !frames.empty(); frames = cursor.next()) {
        for (const recording::RecordedFrame& frame : frames) {
            if (!selection.wants(frame)) {
                continue;
            }
            if (port && frame.bytes.size() > longest_udp_payload) {
                throw Error(fmt::format(
                    "frame {} of '{}' has {} bytes, and a UDP datagram holds at most {}; use --to raw",
                    frame.number, recording.streams()[selection.stream()].name(),
                    count_text(frame.bytes.size()), count_text(longest_udp_payload)));
            }
            if (port) {
                output.write(pcap_datagram_header(frame.bytes.size(), *port, frame.arrival));
            }
            output.write(frame.bytes);
            ++count;
        }
    }
    return count;
}

/// Whether a stream's frames are not those that a board sent.
bool is_made_by_stage(const recording::RecordedStream& stream) {
    return !stream.info.stage.empty() || recording::is_derived(stream);
}

using Kind = recording::SentCursor::Kind;

/// What was found of a stream, to compare with its readout's totals.
struct Found {
    std::uint64_t frames = 0;
    std::uint64_t malformed = 0;
    ByteCount stray_bytes = 0;
    std::uint64_t holes = 0;
};

std::string lack_of(const recording::Recording& recording, const recording::RecordedStream& stream,
                    const Found& found) {
    const auto has_made_frames = [&stream](const recording::RecordedStream& other) {
        return is_made_by_stage(other) && other.longest != 0 && other.run == stream.run;
    };
    if (!stream.account && found.frames == 0 && std::ranges::any_of(recording.streams(), has_made_frames)) {
        return "its frames were recorded only as what a stage made of them";
    }
    const bool from_start = std::ranges::any_of(
        stream.files, [&](std::size_t file) { return recording.files()[file].part == 0; });
    const bool whole_run = from_start && stream.account && stream.account->totals.ended != 0;
    const format::StreamTotals totals = whole_run ? stream.account->own_totals() : format::StreamTotals();
    if (totals.pool_full != 0) {
        return fmt::format("the readout dropped {} frames or datagrams as its pool was full",
                           count_text(totals.pool_full));
    }
    if (totals.frames > found.frames) {
        return fmt::format("{} frames are not in these files", count_text(totals.frames - found.frames));
    }
    if (totals.malformed > found.malformed || totals.skipped_bytes > found.stray_bytes) {
        return "bytes that fit no frame are not in these files";
    }
    return found.holes != 0 ? fmt::format("these files lack data in {} places", count_text(found.holes)) : "";
}

/// Writes what the board of one stream sent, and returns the number of pieces. If some of it is absent, it
/// adds the reason to `lacks`. Throws Error if a pcap is wanted of a byte stream.
std::uint64_t write_as_sent(const recording::Recording& recording, std::size_t stream,
                            const std::uint16_t* pcap_port, OutputFile& output,
                            std::vector<std::string>& lacks) {
    const recording::RecordedStream& recorded = recording.streams()[stream];
    std::uint64_t written = 0;
    Found found;
    recording::SentCursor cursor(recording, stream, {});
    for (auto pieces = cursor.next(); !pieces.empty(); pieces = cursor.next()) {
        for (const recording::SentCursor::Sent& sent : pieces) {
            const bool is_malformed = sent.kind == Kind::malformed || sent.kind == Kind::cut_datagram;
            found.malformed += is_malformed ? 1 : 0;
            found.stray_bytes +=
                sent.kind == Kind::skipped || sent.kind == Kind::too_large ? sent.bytes.size() : 0;
            // A later file of a run starts with a hole, and is whole all the same.
            found.holes += sent.kind == Kind::hole && written != 0 ? 1 : 0;
            if (sent.bytes.empty() && !is_malformed) {
                continue;
            }
            if (pcap_port &&
                ((sent.kind != Kind::datagram && !is_malformed) || sent.bytes.size() > longest_udp_payload)) {
                throw Error(
                    fmt::format("'{}' did not send UDP datagrams; use --to raw", recorded.info.device));
            }
            if (pcap_port) {
                output.write(pcap_datagram_header(sent.bytes.size(), *pcap_port, sent.arrival, sent.sender));
            }
            output.write(sent.bytes);
            ++written;
        }
    }
    found.frames = cursor.frames();
    if (const std::string lack = lack_of(recording, recorded, found); !lack.empty()) {
        lacks.push_back(fmt::format("this is not all that '{}' sent: {}", recorded.info.device, lack));
    }
    return written;
}

/// Writes a raw file or a pcap. If `lacks` is not null, it writes all that the boards sent, as
/// write_as_sent() does.
std::uint64_t write_plain(const recording::Recording& recording, const std::vector<Selection>& selections,
                          std::optional<std::uint16_t> pcap_port, const std::string& path,
                          std::vector<std::string>* lacks) {
    std::map<Maker, std::uint16_t> ports;
    if (pcap_port) {
        ports = assign_ports(recording, selections, *pcap_port);
    }
    OutputFile output(path);
    if (pcap_port) {
        output.write(pcap_file_header());
    }
    std::uint64_t frames = 0;
    for (const Selection& selection : selections) {
        const Maker maker = maker_of(recording.streams()[selection.stream()]);
        const std::uint16_t* port = pcap_port ? &ports[maker] : nullptr;
        frames += lacks == nullptr ? write_frames(recording, selection, port, output)
                                   : write_as_sent(recording, selection.stream(), port, output, *lacks);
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
    const auto is_from_stage = [&](const Selection& selection) {
        return is_made_by_stage(recording.streams()[selection.stream()]);
    };
    if (as_sent && std::erase_if(selections, is_from_stage) != 0 && selections.empty()) {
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
