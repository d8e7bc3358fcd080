#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/bytes.h"
#include "core/clock.h"

namespace weir::recording {

class InputFile;

/// The packets of a pcap or pcapng file.
class PacketFile {
public:
    struct Packet {
        /// Valid until the next call.
        ByteView data;
        /// Its length before the snap length cut it.
        std::size_t length = 0;
        WallTime arrival = 0;
        /// A LINKTYPE_ value, or the DLT_ value that libpcap makes of it.
        int link_type = 0;
    };

    /// The place of the next packet.
    struct Position {
        /// The start of the pcapng section, and the end of its last interface description so far.
        std::uint64_t section = 0;
        std::uint64_t described = 0;
        std::uint64_t offset = 0;
    };

    virtual ~PacketFile() = default;

    /// Returns nothing at the end, even a premature one. Throws Error on an I/O error.
    virtual std::optional<Packet> next() = 0;
    virtual Position position() const = 0;
    virtual void seek(const Position& position) = 0;

    /// Why it ended early, such as "is cut short". Empty if it did not.
    const std::string& flaw() const { return flaw_; }
    /// Whether the only flaw is that it ends inside a packet, as when the capturing program was killed.
    bool is_only_cut() const { return only_cut_; }

protected:
    std::string flaw_;
    bool only_cut_ = false;
};

/// `input` must be positioned at its start.
std::unique_ptr<PacketFile> open_pcap(std::unique_ptr<InputFile> input);
std::unique_ptr<PacketFile> open_pcapng(std::unique_ptr<InputFile> input);

}  // namespace weir::recording
