#pragma once

#include <memory>
#include <string>
#include <vector>

#include "drivers/sim/feed.h"
#include "drivers/sim/playlist.h"

namespace weir::sim {

struct ReadSettings {
    Format format;
    std::optional<std::uint16_t> udp_port;
    /// The size of the pieces that next() reads from a raw stream.
    std::size_t piece_size = 64 * kib;
    /// Is told of a recording that is damaged or unfinished.
    std::function<void(const std::string& path)> on_fault = [](const std::string&) {};
};

/// The feed of one part of a playlist. It uses only FeedPosition::inner.
class FileFeed : public Feed {
public:
    /// Whether it has come upon anything to deliver, also before the position that it was opened at.
    virtual bool found_data() const = 0;
    /// What the user should know of the part, once it has ended.
    virtual std::vector<std::string> warnings() const = 0;
};

/// `part` and `settings` must outlive the feed. Throws Error.
std::unique_ptr<FileFeed> open_part(const Track& part, const ReadSettings& settings,
                                    const FeedPosition& from);

}  // namespace weir::sim
