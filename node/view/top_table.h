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

/// What a pause has cost, and what it does not hold back.
std::vector<std::string> pause_notes(const Value& report);

/// A node's report as `weir top` shows it. No line holds a control character.
std::vector<TopLine> top_lines(const Value& report);

}  // namespace weir
