#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/options/value.h"
#include "transport/link/batch.h"

namespace weir::recording {

/// What a file's header says of where it came from.
struct RecordingOrigin {
    std::string node;
    std::string device;
    std::uint64_t run = 0;
    Value configuration;
};

/// The header fields that identify the other files of a recorder's series.
struct SeriesPlace {
    /// The part number of the recorder's previous file, if there is one.
    std::optional<std::uint32_t> previous;
    /// The node's other recorders that begin their run in this file's directory.
    std::vector<std::string> beside;
};

/// Writes frames and notes as one complete recording, and returns once it is on the disk. It blocks and holds
/// a copy of all the frames, so it is for small files. Throws Error, also when `path` exists.
void write_recording(const std::string& path, const RecordingOrigin& origin,
                     std::span<const transport::Batch> batches);

}  // namespace weir::recording
