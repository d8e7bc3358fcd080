#pragma once

#include "core/losses.h"
#include "core/source_counts.h"
#include "format/format.h"
#include "recording/capture/capture.h"

namespace weir::recording {

/// What a readout would find in a capture or a raw stream.
struct FileCensus {
    bool is_capture = false;
    bool is_damaged = false;
    std::uint64_t frames = 0;
    ByteCount bytes = 0;
    std::uint64_t malformed = 0;
    ByteCount skipped_bytes = 0;
    /// Their `device` is empty.
    std::vector<NamedSource> sources;
    PortCounts ports;
    /// The verdict of a run that replays the file. The `device` of its losses is empty.
    Assessment assessment;
    /// Lines for the user.
    std::vector<std::string> warnings;
};

/// Reads the whole file. Throws Error if it cannot, and UsageError if `format` or `udp_port` needs datagrams
/// and the file is no capture.
FileCensus take_census(const std::string& path, const format::Format& format,
                       std::optional<std::uint16_t> udp_port);

}  // namespace weir::recording
