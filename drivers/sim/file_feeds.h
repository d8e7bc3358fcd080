#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/options/value.h"
#include "drivers/sim/feed.h"
#include "recording/reader.h"

namespace weir::drivers::sim {

/// One thing to replay: a capture, a raw stream, or one stream of a recording.
struct Track {
    enum class Kind { capture, stream, recording };

    Kind kind = Kind::stream;
    std::string path;
    std::shared_ptr<const recording::Recording> recording;
    std::size_t stream = 0;

    const recording::RecordedStream& recorded() const { return recording->streams()[stream]; }
};

using FaultHandler = std::function<void(const std::string& path)>;

/// What `replay`, `node` and `device` in the driver's options name, in order, each told by its content.
/// Recordings that follow one another are read as one, so that a frame which several of them hold comes once.
/// `on_fault` is told of a recording that is so damaged that it gives no part.
/// Throws UsageError with the place.
std::vector<Track> make_playlist(const Value& options, const std::string& device,
                                 const FaultHandler& on_fault = {});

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
