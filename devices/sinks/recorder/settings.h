#pragma once

#include <string>
#include <vector>

#include "recording/writer.h"

namespace weir {

struct RecorderSettings {
    RecordingOrigin origin;
    /// The run's directories, in the order in which they are filled.
    std::vector<std::string> directories;
    /// For each directory: the node's other recorders that begin their run in it.
    std::vector<std::vector<std::string>> beside;
    ByteCount rotate_size = 0;
    /// 0 for no limit.
    Duration rotate_age{};
    Duration sync{};
};

}  // namespace weir
