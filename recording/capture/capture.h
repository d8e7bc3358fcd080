#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "format/net/udp_decoder.h"
#include "recording/capture/packet_file.h"

namespace weir::recording {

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
    /// A position in the file, from which another reader returns the same datagrams.
    struct Position {
        /// The last position at which no fragment was waiting, and the number of steps since.
        PacketFile::Position file;
        std::uint64_t packets = 0;
    };

    /// With `udp_port`, it returns only datagrams sent to that port. Throws Error if the file cannot be read
    /// or is not a capture.
    explicit CaptureReader(const std::string& path, std::optional<std::uint16_t> udp_port = {});

    /// The next datagram, or nothing at the end. Its payload is valid until the next call. A file that is cut
    /// or damaged ends there, with a warning.
    std::optional<format::UdpDatagram> next();

    /// Like next(), but reads at most one packet. An empty result means the end only if ended() is true.
    std::optional<format::UdpDatagram> step();
    bool ended() const { return ended_; }

    /// Once it has ended: whether the file ends inside a packet, and whether it has any other flaw.
    bool is_cut() const { return file_->is_only_cut(); }
    bool is_damaged() const { return !file_->flaw().empty() && !is_cut(); }
    /// The datagrams lost to missing or wrong IP fragments.
    std::uint64_t lost_in_fragments() const { return decoder_.abandoned(); }
    /// Once it has ended: whether such a loss came before the first whole datagram or after the last.
    bool lost_at_an_end() const {
        return (began_unfinished_ && lost_in_fragments() != 0) || lost_in_fragments() > unfinished_;
    }

    Position position() const { return position_; }
    /// Call it only before the first read. ports() and warnings() then cover only the rest of the file. It
    /// returns at once, and step() does any reading needed to reach the position.
    void seek(const Position& position);

    /// Every port seen so far, including those that `udp_port` filters out.
    const PortCounts& ports() const { return ports_; }

    /// Warnings for the user once the file is read, each a line that starts with the path. They cover a cut
    /// or damaged file, a short snap length, lost fragments, an unknown link type, and finding nothing to
    /// read. `matched` says whether any datagram fitted the format.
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

    /// After seek(), the reader first skips to `position_.file`, and then repeats `repeating_` steps.
    bool passing_ = false;
    std::uint64_t repeating_ = 0;

    PortCounts ports_;
    bool from_start_ = true;
    std::uint64_t given_ = 0;
    /// How many datagrams were lost or incomplete when the latest was returned, and whether any were when the
    /// first was returned.
    std::uint64_t unfinished_ = 0;
    bool began_unfinished_ = false;
    std::uint64_t cut_ = 0;
    std::size_t snap_length_ = 0;
    std::uint64_t unknown_packets_ = 0;
    int unknown_link_ = 0;
};

}  // namespace weir::recording
