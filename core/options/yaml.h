#pragma once

#include <string>
#include <string_view>

#include "core/options/value.h"

namespace weir {

inline constexpr std::size_t max_yaml_depth = 64;
inline constexpr std::string_view yaml_too_deep =
    "the YAML nests more than 64 levels deep, which is the limit";

/// Reads one YAML or JSON document, with aliases and `<<` merges expanded. `name` stands for the file in
/// messages. Throws UsageError for bad syntax, a repeated key, or input past a limit.
Value parse_yaml(std::string_view text, std::string_view name);

/// The same for text from the command line. Every place in the result names `flag`, and has no line.
Value parse_flag_value(std::string_view text, std::string_view flag);

/// Reads a file or a pipe. An empty one gives null.
Value load_yaml(const std::string& path);

}  // namespace weir
