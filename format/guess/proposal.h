#pragma once

#include <string>

#include "format/guess/sample.h"

namespace weir::format::guess {

enum class Certainty { unsure, likely, sure };

std::string_view to_text(Certainty certainty);

/// One key of a proposed format, and the evidence for it.
struct Finding {
    std::string key;
    /// In YAML, on one line. It is empty for a key of which nothing was found.
    std::string value;
    /// Nothing for a key that is no claim about the data.
    std::optional<Certainty> certainty;
    std::string reason;
    /// Whether the user must complete the value, so that it is only shown in a comment.
    bool is_incomplete = false;
};

struct Proposal {
    std::vector<Finding> findings;
    /// For a file whose rest contradicts `findings`, since bytes change there that never did in the sample.
    /// The first has the narrowest counter that the sample allows, and the second also assumes less of the
    /// magic and the length. A preset has neither.
    std::vector<Finding> with_narrow_counter;
    std::vector<Finding> with_loose_framing;
    /// How many frames it rests on.
    std::size_t frames = 0;
};

/// A description that Format::parse() accepts, with the evidence in comments.
std::string to_yaml(std::span<const Finding> findings);

/// Proposes a format from the data alone. `datagrams` lie in `sample`, and are empty for a raw stream.
std::optional<Proposal> infer_format(const Sample& sample, Frames datagrams);

/// Proposes the preset that the data bears out, if there is one.
std::optional<Proposal> match_preset(const Sample& sample, Frames datagrams);

}  // namespace weir::format::guess
