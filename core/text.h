#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weir {

/// Changes ASCII letters only.
std::string lower_case(std::string_view text);

/// Without the spaces, tabs and line ends around it.
std::string_view trimmed(std::string_view text);

/// The parts between separators, each trimmed. There is always one more than there are separators.
std::vector<std::string_view> split(std::string_view text, char separator);

bool is_utf8(std::string_view text);

/// Formats a user's text for a message: in single quotes, on one line, and shortened if it is long.
std::string in_quotes(std::string_view text);

}  // namespace weir
