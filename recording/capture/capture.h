#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "format/net/udp_decoder.h"
#include "recording/capture/packet_file.h"

namespace weir::recording {

/// Whether the file is a pcap or pcapng capture, gzipped or not, whatever its name. Throws Error when it
/// cannot be read.
bool is_capture(const std::string& path);

/// The packets of such a file. Throws Error when it cannot be read or is no capture.
std::unique_ptr<PacketFile> open_capture(const std::string& path);

/// How many datagrams went to each UDP port.
using PortCounts = std::map<std::uint16_t, std::uint64_t>;

/// For people, the busiest first: "UDP ports seen: 6006 (100 datagrams), 5353 (2 datagrams)".
std::string ports_text(const PortCounts& ports);

/// Reads the UDP datagrams of a capture, in the order in which they became whole.
///
///     CaptureReader reader(path, port);
///     while (const auto datagram = reader.next()) { ... }
///     for (const auto& warning : reader.warnings(found_a_frame)) { ... }
class CaptureReader {
public:
    /// A place in the file, from which another reader gives the same datagrams.
    struct Position {
        /// The last place at which no fragment was waiting, and the steps made since.
        PacketFile::Position file;
        std::uint64_t packets = 0;
    };

    /// With `udp_port` it gives only what was sent to that port. Throws Error when the file cannot be read or
    /// is no capture.
    explicit CaptureReader(const std::string& path, std::optional<std::uint16_t> udp_port = {});
    ~CaptureReader();

    /// The next datagram, or nothing at the end. Its payload is valid until the next call. A file that is cut
    /// or damaged ends there, with a warning.
    std::optional<format::UdpDatagram> next();

    /// Like next(), but reads at most one packet, so nothing means the end only if ended().
    std::optional<format::UdpDatagram> step();
    bool ended() const { return ended_; }

    /// Once it has ended: whether the file ends inside a packet, and whether it has any other flaw.
    bool is_cut() const { return file_->is_only_cut(); }
    bool is_damaged() const { return !file_->flaw().empty() && !is_cut(); }
    /// The datagrams that were left out as their IP fragments were missing or wrong.
    std::uint64_t lost_in_fragments() const { return decoder_.fragments().abandoned(); }
    /// Once it has ended: whether one of those came before the first whole datagram or after the last.
    bool lost_at_an_end() const {
        return (began_unfinished_ && lost_in_fragments() != 0) || lost_in_fragments() > unfinished_;
    }

    Position position() const { return position_; }
    /// For a reader that has read nothing yet. ports() and warnings() then cover only the rest. It returns at
    /// once, and leaves to step() what must be read to get there.
    void seek(const Position& position);

    /// Every port so far, also those that `udp_port` leaves out.
    const PortCounts& ports() const { return ports_; }

    /// What the user should know once the file is read, each a line that starts with the path: a cut or
    /// damaged file, a short snap length, lost fragments, an unknown link type, or nothing to read.
    /// `matched` is whether any datagram fitted the format.
    std::vector<std::string> warnings(bool matched) const;

private:
    std::optional<format::UdpDatagram> decode_packet();
    std::string nothing_found(bool matched) const;

    std::string path_;
    std::optional<std::uint16_t> udp_port_;
    std::unique_ptr<PacketFile> file_;
    format::UdpDecoder decoder_;
    Position position_;
    /// The decoder may still have datagrams when the file has ended.
    bool file_ended_ = false;
    bool ended_ = false;

    bool gzipped_ = false;
    /// After seek(): it has yet to reach `position_.file`, and then to feed the decoder so many packets
    /// again.
    bool passing_ = false;
    std::uint64_t repeating_ = 0;

    PortCounts ports_;
    bool from_start_ = true;
    std::uint64_t given_ = 0;
    /// The datagrams that were lost or still waited when the latest was given, and whether any did at the
    /// first.
    std::uint64_t unfinished_ = 0;
    bool began_unfinished_ = false;
    std::uint64_t cut_ = 0;
    std::size_t snap_length_ = 0;
    std::uint64_t unknown_packets_ = 0;
    int unknown_link_ = 0;
};

}  // namespace weir::recording
