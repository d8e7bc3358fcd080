#include "recording/capture/file_census.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "format/framer.h"
#include "format/source_tracker.h"
#include "format/wrong_format.h"
#include "recording/capture/input_file.h"

namespace weir::recording {
namespace {

/// What came on one port of a capture, or on several.
struct Datagrams {
    std::uint64_t framed = 0;
    std::uint64_t malformed = 0;
    ByteCount malformed_bytes = 0;
};

class Counting {
public:
    explicit Counting(const format::Format& format)
        : format_(format),
          longest_(std::min(format.longest(), gib)),
          framer_(format, longest_ + mib / 2),
          tracker_(format) {
        tracker_.check_rate(true);
    }

    void read_capture(const std::string& path, std::optional<std::uint16_t> udp_port) {
        CaptureReader reader(path, udp_port);
        std::vector<format::FrameSpan> found;
        std::map<std::uint16_t, Datagrams> ports;
        while (const std::optional<format::UdpDatagram> datagram = reader.next()) {
            Datagrams& port = ports[datagram->port];
            if (!datagram->cut && framer_.split(datagram->payload, found)) {
                tracker_.set_sender(datagram->sender);
                count(datagram->payload, found, datagram->arrival);
                ++port.framed;
            } else {
                ++census_.malformed;
                ++port.malformed;
                port.malformed_bytes += datagram->payload.size();
            }
        }
        for (const auto& [number, port] : ports) {
            // A port on which nothing fits the format is not the board's, unless nothing fits on any port.
            if (port.framed != 0 || census_.frames == 0) {
                of_board_.framed += port.framed;
                of_board_.malformed += port.malformed;
                of_board_.malformed_bytes += port.malformed_bytes;
            }
        }
        add_loss("cut_captures", reader.is_cut() ? 1 : 0);
        add_loss("fragment_drops", format_.has_sequence() ? 0 : reader.lost_in_fragments());
        census_.is_capture = true;
        census_.is_damaged = reader.is_damaged();
        census_.ports = reader.ports();
        census_.warnings = reader.warnings(census_.frames != 0);
    }

    void read_stream(const std::string& path) {
        InputFile file(path);
        std::vector<std::byte> buffer(longest_ + mib);
        std::vector<format::FrameSpan> found(4096);
        ByteView rest;
        for (bool ended = false; !ended;) {
            std::copy(rest.begin(), rest.end(), buffer.begin());
            const std::size_t size = rest.size() + file.read(std::span(buffer).subspan(rest.size()));
            ended = size < buffer.size();
            rest = ByteView(buffer).first(size);
            format::Framer::Scan scan;
            do {
                scan = framer_.scan(rest, ended ? format::Ending::closed : format::Ending::open, found);
                count(rest, std::span(found).first(scan.frames));
                census_.skipped_bytes += scan.skipped;
                rest = rest.subspan(scan.consumed);
            } while (scan.frames == found.size());
        }
        if (!file.flaw().empty()) {
            census_.is_damaged = true;
            census_.warnings.push_back(path + ": the file " + file.flaw());
        }
        if (census_.frames == 0) {
            census_.warnings.push_back(path + ": nothing in it matches the format");
        }
    }

    FileCensus finish() {
        tracker_.finish();
        if (const std::optional<std::string> warning = tracker_.take_rate_warning()) {
            census_.warnings.push_back(*warning);
        }
        for (const format::SourceState& source : tracker_.sources()) {
            census_.sources.push_back({"", format_.source_names(), source.counts});
            add_loss("missing", source.counts.missing);
        }
        assess();
        return census_;
    }

private:
    void add_loss(const char* kind, std::uint64_t count, LossEffect effect = LossEffect::degraded) {
        census_.assessment.add({"", kind, count, effect});
    }

    void assess() {
        add_loss("malformed", of_board_.malformed);
        add_loss("skipped_bytes", census_.skipped_bytes);
        add_loss("interruptions", tracker_.take_interruptions());
        add_loss("no_data", census_.frames + census_.malformed + census_.skipped_bytes == 0 ? 1 : 0);
        if (format::is_wrong_format({.datagrams = of_board_.framed, .bytes = census_.bytes},
                                    {.datagrams = of_board_.malformed,
                                     .bytes = of_board_.malformed_bytes + census_.skipped_bytes})) {
            add_loss("wrong_format", 1, LossEffect::failed);
        }
        if (census_.is_damaged) {
            census_.assessment.quality = Quality::failed;
        }
    }

    void count(ByteView data, std::span<const format::FrameSpan> frames, WallTime arrival = 0) {
        for (const format::FrameSpan frame : frames) {
            tracker_.count(data.subspan(frame.offset, frame.length), census_.frames++, arrival);
            census_.bytes += frame.length;
        }
    }

    format::Format format_;
    std::size_t longest_;
    format::Framer framer_;
    format::SourceTracker tracker_;
    FileCensus census_;
    Datagrams of_board_;
};

}  // namespace

FileCensus take_census(const std::string& path, const format::Format& format,
                       std::optional<std::uint16_t> udp_port) {
    Counting counting(format);
    if (is_capture(path)) {
        counting.read_capture(path, udp_port);
    } else if (udp_port) {
        throw UsageError(path + " is no pcap or pcapng capture, so it has no UDP ports");
    } else if (format.length() == format::Format::Length::datagram) {
        throw UsageError(path + " is no pcap or pcapng capture, and the format has 'length: datagram'");
    } else {
        counting.read_stream(path);
    }
    return counting.finish();
}

}  // namespace weir::recording
