#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "monitoring/status.h"

namespace weir::monitoring {

// Text for a terminal. Widths are in characters, for UTF-8.

using TableRow = std::vector<std::string>;

/// Replaces control characters, so that names and messages cannot send commands to the terminal.
std::string printable(std::string text);
std::string cut_to(std::string text, std::size_t width);

/// A line for each row. The first columns are names, and the others numbers.
std::string table_text(const std::vector<TableRow>& rows, std::size_t name_columns = 2);

/// With each control character of UTF-8 `text` spelt as in JSON, such as \u001b.
std::string without_controls(std::string_view text);

/// The end of a run, for people.
std::string summary_text(const NodeStatus& status);

/// A line each for a run's comment and its tags, if it has any.
std::string remarks_text(const std::string& comment, std::span<const std::string> tags);

/// The table of sources in a summary.
std::string sources_text(std::vector<NamedSource> sources);

/// One line without a newline, at most `width` wide, with the rates since `before`.
std::string progress_text(const NodeStatus& status, const NodeStatus& before, std::size_t width);

}  // namespace weir::monitoring
