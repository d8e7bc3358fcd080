#pragma once

#include <optional>
#include <string>

#include "cli/inputs.h"

namespace weir::cli {

/// Writes the wanted frames to `path` end to end, or with `pcap_port`, as a pcap. With `as_sent` it writes
/// all that a recording's boards sent, and adds a fault to each input that lacks some of that. Returns the
/// number of frames or pieces.
std::uint64_t write_frames(Inputs& inputs, const std::string& path, std::optional<std::uint16_t> pcap_port,
                           bool as_sent);

}  // namespace weir::cli
