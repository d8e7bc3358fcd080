#pragma once

#include <string>
#include <vector>

#include "recording/reader.h"

namespace weir::recording {

/// A line for each stretch of files that belongs with `files` and is not among them.
///
/// Only the recorders of files that were found in a directory must be whole, since
/// whoever names files one by one has chosen them.
std::vector<std::string> find_absent(const std::vector<RecordedFile>& files);

}  // namespace weir::recording
