#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weir::doctor {

enum class Level {
    ok,
    /// The run may be slower, or the harm depends on something that cannot be seen from here.
    warning,
    /// It would stop a run, or lose its data.
    problem
};

struct Finding {
    Level level = Level::ok;
    /// Its subject, such as "memlock". Scripts go by this.
    std::string_view check;
    /// Empty for the node as a whole.
    std::string device;
    std::string text;
    /// A shell command that mends it.
    std::string fix;
    /// Where no command can: one that shows more.
    std::string look;
};

using Findings = std::vector<Finding>;

}  // namespace weir::doctor
