#pragma once

#include "format/guess/background.h"
#include "format/guess/length_field.h"

namespace weir::format::guess {

/// One way to cut a stream into frames.
struct Chain {
    GuessedLength length;
    std::vector<SeenFrame> frames;
    /// How often the lengths led astray, so that the next frame had to be searched for.
    std::size_t breaks = 0;
    /// The bits that it saves in the whole sample.
    double bits = 0;
    /// Whether the start or the end of the file confirms where the frames start.
    bool is_aligned = false;
};

/// The few chains that save the most bits. There are none if the data has no frames.
std::vector<Chain> find_chains(const Background& background);

}  // namespace weir::format::guess
