#pragma once

#include "cli/tap/live_feed.h"

namespace weir::cli {

struct FrameStyle {
    bool json = false;
    /// Dumps the bytes even of a frame that has a format.
    bool hex = false;
    /// The most bytes in a dump.
    ByteCount bytes = 0;
};

/// Whole lines, with nothing in them that a terminal would obey.
std::string frame_text(const LiveFrame& frame, const FrameStyle& style);

/// With each control character of UTF-8 `text` spelt as in JSON, such as \u001b.
std::string without_controls(std::string_view text);

}  // namespace weir::cli
