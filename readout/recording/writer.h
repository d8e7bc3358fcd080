#pragma once

#include <string>

#include "core/value.h"
#include "transport/batch.h"

namespace weir {

/// What a file's header says of where it came from.
struct RecordingOrigin {
    std::string node;
    std::string device;
    std::uint64_t run = 0;
    Value configuration;
};

/// Writes frames and notes as one complete recording, and returns once it is on the disk. It blocks and holds
/// a copy of all the frames, so it is for small files. Throws Error, also when `path` exists.
void write_recording(const std::string& path, const RecordingOrigin& origin, std::span<const Batch> batches);

}  // namespace weir
