#pragma once

#include <functional>
#include <string>
#include <vector>

#include "recording/reader.h"

namespace weir::recording {

/// One stream of a recording, and which of its frames to write.
struct ExportedStream {
    std::size_t stream;
    std::function<bool(const RecordedFrame&)> wants;
};

/// What lib/weir/hdf5.so offers.
struct Hdf5Module {
    /// Writes the file that docs/guide/hdf5.md describes, and returns the number of frames in it. It also
    /// runs Recording::survey(). `path` appears only once the file is complete. Throws Error.
    std::uint64_t (*write)(const Recording& recording, const std::vector<ExportedStream>& streams,
                           const std::string& path);
};

}  // namespace weir::recording
