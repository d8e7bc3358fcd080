#pragma once

#include <string>
#include <vector>

#include "core/options/value.h"

namespace weir::cli {

struct TopLine {
    enum class Tone { plain, heading, warning };

    std::string text;
    Tone tone = Tone::plain;
};

/// The run's quality, as a word.
std::string_view quality_text(const Value& report);

/// A line for each loss, each silent board and each reason for exit status 1.
std::vector<TopLine> run_notes(const Value& report);

}  // namespace weir::cli
