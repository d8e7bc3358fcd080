#pragma once

#include <string>
#include <vector>

#include "recording/reader.h"

namespace weir::recording {

/// Returns a line for each range of files that belongs with `files` but is missing.
///
/// Only series that were found in a directory are checked. A user who names files one by one has chosen them.
std::vector<std::string> find_absent(const std::vector<RecordedFile>& files);

}  // namespace weir::recording
