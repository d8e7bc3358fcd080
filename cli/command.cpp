#include "cli/command.h"

namespace weir::cli {

void Arguments::add(std::string_view name, std::string value) {
    given_.emplace_back(name, std::move(value));
}

bool Arguments::has(std::string_view name) const {
    return !all(name).empty();
}

std::optional<std::string> Arguments::get(std::string_view name) const {
    const std::vector<std::string> values = all(name);
    return values.empty() ? std::nullopt : std::optional(values.back());
}

std::vector<std::string> Arguments::all(std::string_view name) const {
    std::vector<std::string> values;
    for (const auto& [given, value] : given_) {
        if (given == name) {
            values.push_back(value);
        }
    }
    return values;
}

}  // namespace weir::cli
