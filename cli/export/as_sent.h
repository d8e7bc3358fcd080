#pragma once

#include <optional>

#include "cli/export/output_file.h"
#include "recording/reader.h"

namespace weir::cli {

struct AsSent {
    /// The frames, datagrams and other pieces that were written.
    std::uint64_t pieces = 0;
    /// Why the output is not all that the board sent in the time of these files. Empty if it is.
    std::string lack;
};

/// Whether a stream's frames are not those that a board sent.
bool is_made_by_stage(const recording::RecordedStream& stream);

/// Writes what the board of one stream sent: its bytes end to end, or with a port, its datagrams for a pcap.
/// Throws Error if a pcap is wanted of a byte stream.
AsSent write_as_sent(const recording::Recording& recording, std::size_t stream,
                     std::optional<std::uint16_t> pcap_port, OutputFile& output);

}  // namespace weir::cli
