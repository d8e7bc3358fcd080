#pragma once

#include <map>
#include <string>

#include "core/options/value.h"

namespace weir {

/// What can be watched, by subject: "/lab1/board/state".
using SubjectValues = std::map<std::string, Value>;

/// `configuration` may be null.
SubjectValues subjects_of(const Value& report, const Value& configuration);

/// What a user asks to watch: a subject with wildcards, which takes in all below it, or the name of a kind.
class WatchScope {
public:
    /// Throws UsageError.
    explicit WatchScope(const std::string& text);

    bool holds(std::string_view subject) const;

private:
    std::vector<std::string> patterns_;
};

}  // namespace weir
