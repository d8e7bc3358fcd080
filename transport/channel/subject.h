#pragma once

#include <string_view>

namespace weir::transport {

/// Whether a subscription takes a message with this first part. A pattern that starts with `/` is a subject,
/// in which a level `*` stands for any one level, and a last level `...` for one or more. Any other pattern
/// is a prefix.
bool subject_matches(std::string_view pattern, std::string_view subject);

/// The longest text that all matches start with, which is what a publisher is asked for.
std::string_view subject_prefix(std::string_view pattern);

}  // namespace weir::transport
