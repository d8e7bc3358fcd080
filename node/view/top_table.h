#pragma once

#include <string>
#include <vector>

#include "core/value.h"

namespace weir {

struct TopLine {
    enum class Tone { plain, heading, warning };

    std::string text;
    Tone tone = Tone::plain;
};

/// A node's report as `weir top` shows it. No line holds a control character.
std::vector<TopLine> top_lines(const Value& report);

}  // namespace weir
