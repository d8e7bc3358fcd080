#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/options/value.h"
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

}  // namespace weir::drivers::sim
