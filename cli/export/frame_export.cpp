#include "cli/export/frame_export.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "cli/export/output_file.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/units.h"
#include "recording/census.h"
#include "recording/sent_cursor.h"

namespace weir::cli {
namespace {

/// The name of a stream's device, and its node.
using Maker = std::pair<std::string, std::string>;

Maker maker_of(const recording::FrameInput& input) {
    return {input.name, input.recording != nullptr ? input.recorded()->info.node : ""};
}

/// A port for each readout, so that a replay can tell them apart.
std::map<Maker, std::uint16_t> assign_ports(const std::vector<recording::FrameInput>& inputs,
                                            std::size_t first) {
    std::map<Maker, std::uint16_t> ports;
    for (const recording::FrameInput& input : inputs) {
        ports[maker_of(input)];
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

/// Writes bare frames, or with a port, one datagram for each. Returns how many. Bare frames follow their
/// stream's header, unless that is the same as `header`, which was written last.
std::uint64_t write_wanted_frames(recording::FrameInput& input, const std::uint16_t* port, OutputFile& output,
                                  std::vector<std::byte>& header) {
    std::uint64_t count = 0;
    recording::InputCursor cursor(input);
    for (auto frames = cursor.next(); !frames.empty(); frames = cursor.next()) {
        for (const recording::RecordedFrame& frame : frames) {
            if (!cursor.wants(frame)) {
                continue;
            }
            if (port && frame.bytes.size() > longest_udp_payload) {
                throw Error(fmt::format(
                    "frame {} of {} has {} bytes, and a UDP datagram holds at most {}; use --to raw",
                    frame.number, input.title(), count_text(frame.bytes.size()),
                    count_text(longest_udp_payload)));
            }
            if (port) {
                const IpAddress sender = input.recording == nullptr ? cursor.sender_of(frame) : IpAddress();
                output.write(pcap_datagram_header(frame.bytes.size(), *port, frame.arrival, sender));
            } else if (const std::optional<ByteView> own = cursor.new_header(frame);
                       own && !std::ranges::equal(*own, header)) {
                header.assign(own->begin(), own->end());
                output.write(header);
            }
            output.write(frame.bytes);
            ++count;
        }
    }
    cursor.finish();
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

}  // namespace

std::uint64_t write_frames(Inputs& inputs, const std::string& path, std::optional<std::uint16_t> pcap_port,
                           bool as_sent) {
    std::vector<recording::FrameInput>& streams = inputs.streams();
    const auto is_from_stage = [](const recording::FrameInput& input) {
        return is_made_by_stage(*input.recorded());
    };
    if (as_sent && std::erase_if(streams, is_from_stage) != 0 && streams.empty()) {
        throw UsageError("--as-sent: these are frames that a stage has made, and not those of a board");
    }
    std::map<Maker, std::uint16_t> ports;
    if (pcap_port) {
        ports = assign_ports(streams, *pcap_port);
    }
    OutputFile output(path);
    if (pcap_port) {
        output.write(pcap_file_header());
    }
    std::uint64_t frames = 0;
    std::vector<std::byte> header;
    for (recording::FrameInput& input : streams) {
        const std::uint16_t* port = pcap_port ? &ports[maker_of(input)] : nullptr;
        frames += as_sent ? write_as_sent(*input.recording, input.stream, port, output, input.findings.faults)
                          : write_wanted_frames(input, port, output, header);
    }
    output.close();
    return frames;
}

}  // namespace weir::cli
