#pragma once

#include "monitoring/status.h"

namespace weir::monitoring {

/// The end of a run, for people.
std::string summary_text(const NodeStatus& status);

/// A line each for a run's comment and its tags, if it has any.
std::string remarks_text(const std::string& comment, std::span<const std::string> tags);

/// The table of sources in a summary.
std::string sources_text(std::vector<NamedSource> sources);

/// One line without a newline, at most `width` wide, with the rates since `before`.
std::string progress_text(const NodeStatus& status, const NodeStatus& before, std::size_t width);

}  // namespace weir::monitoring
