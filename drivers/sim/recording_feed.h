#pragma once

#include "drivers/sim/file_feeds.h"

namespace weir::drivers::sim {

/// Plays one stream of a recording as its board sent it, so that another format can frame it anew. The
/// arguments are as for open_part().
std::unique_ptr<FileFeed> open_recording(const Track& part, const ReadSettings& settings,
                                         const FeedPosition& from);

}  // namespace weir::drivers::sim
