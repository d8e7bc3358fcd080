#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/bytes.h"
#include "core/clock.h"
#include "recording/capture/input_file.h"

namespace weir::recording {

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
    bool gzipped() const { return input_->gzipped(); }

protected:
    explicit PacketFile(std::unique_ptr<InputFile> input) : input_(std::move(input)) {}

    std::unique_ptr<InputFile> input_;
    std::string flaw_;
    bool only_cut_ = false;
};

/// Whether the file is a pcap or pcapng capture, gzipped or not, whatever its name. Throws Error when it
/// cannot be read.
bool is_capture(const std::string& path);

/// Opens a capture. Throws Error if the file cannot be read or is not a capture.
std::unique_ptr<PacketFile> open_capture(const std::string& path);

}  // namespace weir::recording
