#pragma once

#include <memory>
#include <string>
#include <vector>

#include "drivers/sim/feed.h"
#include "drivers/sim/playlist.h"

namespace weir::drivers::sim {

struct ReadSettings {
    format::Format format;
    std::optional<std::uint16_t> udp_port;
    /// The size of the pieces that next() reads from a raw stream.
    std::size_t piece_size = 64 * kib;
    /// Is told of a file that is damaged, or a recording that is unfinished.
    FaultHandler on_fault = [](const std::string&) {};
    /// Takes the losses that files show. Null if nobody counts them.
    NamedCounters* counters = nullptr;
};

/// The feed of one part of a playlist. It uses only FeedPosition::inner.
class FileFeed : public Feed {
public:
    /// Whether it has come upon anything to deliver, also before the position that it was opened at.
    virtual bool found_data() const = 0;
    /// What the user should know of the part, once it has ended.
    virtual std::vector<std::string> warnings() const = 0;
    /// Whether the file is damaged, as far as it has been read.
    virtual bool is_damaged() const = 0;
    /// Adds the losses that the file shows, once it has ended.
    virtual void count_losses(NamedCounters& /*counters*/) const {}
};

/// `part` and `settings` must outlive the feed. Throws Error.
std::unique_ptr<FileFeed> open_part(const Track& part, const ReadSettings& settings,
                                    const FeedPosition& from);

}  // namespace weir::drivers::sim
