#include "cli/export/as_sent.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"
#include "core/options/units.h"
#include "recording/capture/pcap_headers.h"
#include "recording/quality.h"
#include "recording/sent_cursor.h"

namespace weir::cli {
namespace {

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

}  // namespace

bool is_made_by_stage(const recording::RecordedStream& stream) {
    return !stream.info.stage.empty() || recording::is_derived(stream);
}

AsSent write_as_sent(const recording::Recording& recording, std::size_t stream,
                     std::optional<std::uint16_t> pcap_port, OutputFile& output) {
    const recording::RecordedStream& recorded = recording.streams()[stream];
    AsSent result;
    Found found;
    recording::SentCursor cursor(recording, stream, {});
    for (auto pieces = cursor.next(); !pieces.empty(); pieces = cursor.next()) {
        for (const recording::SentCursor::Sent& sent : pieces) {
            const bool is_malformed = sent.kind == Kind::malformed || sent.kind == Kind::cut_datagram;
            found.malformed += is_malformed ? 1 : 0;
            found.stray_bytes +=
                sent.kind == Kind::skipped || sent.kind == Kind::too_large ? sent.bytes.size() : 0;
            // A later file of a run starts with a hole, and is whole all the same.
            found.holes += sent.kind == Kind::hole && result.pieces != 0 ? 1 : 0;
            if (sent.bytes.empty() && !is_malformed) {
                continue;
            }
            if (pcap_port && ((sent.kind != Kind::datagram && !is_malformed) ||
                              sent.bytes.size() > recording::longest_udp_payload)) {
                throw Error(
                    fmt::format("'{}' did not send UDP datagrams; use --to raw", recorded.info.device));
            }
            if (pcap_port) {
                output.write(recording::pcap_datagram_header(sent.bytes.size(), *pcap_port, sent.arrival,
                                                             sent.sender));
            }
            output.write(sent.bytes);
            ++result.pieces;
        }
    }
    found.frames = cursor.frames();
    if (const std::string lack = lack_of(recording, recorded, found); !lack.empty()) {
        result.lack = fmt::format("this is not all that '{}' sent: {}", recorded.info.device, lack);
    }
    return result;
}

}  // namespace weir::cli
