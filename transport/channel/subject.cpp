#include "transport/channel/subject.h"

namespace weir::transport {
namespace {

constexpr std::string_view all_below = "/...";
constexpr std::string_view any_level = "/*";

/// Cuts off the first level, with the slash before it.
std::string_view take_level(std::string_view& text) {
    const std::string_view level = text.substr(0, text.find('/', 1));
    text.remove_prefix(level.size());
    return level;
}

}  // namespace

bool subject_matches(std::string_view pattern, std::string_view subject) {
    if (!pattern.starts_with('/')) {
        return subject.starts_with(pattern);
    }
    while (!pattern.empty() && subject.starts_with('/')) {
        if (pattern == all_below) {
            return true;
        }
        const std::string_view wanted = take_level(pattern);
        if (take_level(subject) != wanted && wanted != any_level) {
            return false;
        }
    }
    return pattern.empty() && subject.empty();
}

std::string_view subject_prefix(std::string_view pattern) {
    for (std::string_view rest = pattern; rest.starts_with('/');) {
        const std::size_t through_slash = pattern.size() - rest.size() + 1;
        if (rest == all_below || take_level(rest) == any_level) {
            return pattern.substr(0, through_slash);
        }
    }
    return pattern;
}

}  // namespace weir::transport
