#pragma once

#include <string>
#include <string_view>
#include <vector>

// Text for a terminal. Widths are in characters, for UTF-8.
namespace weir::monitoring {

using TableRow = std::vector<std::string>;

/// Replaces control characters, so that names and messages cannot send commands to the terminal.
std::string printable(std::string text);
std::string cut_to(std::string text, std::size_t width);

/// A line for each row. The first columns are names, and the others numbers.
std::string table_text(const std::vector<TableRow>& rows, std::size_t name_columns = 2);

/// With each control character of UTF-8 `text` spelt as in JSON, such as \u001b.
std::string without_controls(std::string_view text);

}  // namespace weir::monitoring
