#pragma once

#include "format/counter_ruler.h"

namespace weir::format {

/// What the frames after a doubtful one say about it. Each of them either counts on from the doubtful frame,
/// returns to the old count, or does neither.
struct Sequel {
    /// How many counted on from the doubtful frame before any returned.
    std::size_t followers = 0;
    /// How many of those have the number of an earlier frame, and other contents.
    std::size_t clashing = 0;
    /// How many of them have the very next number after the one before.
    std::size_t close_followers = 0;

    std::size_t returns = 0;
    /// How many returned after the last that counted on.
    std::size_t last_returns = 0;
    /// How many numbers the first that returned has passed over.
    Steps first_return = 0;
    /// The same for the lowest that returned, and where it is waiting.
    Steps lowest_return = 0;
    std::size_t lowest_at = 0;
    /// How many returned with a lower number than the one before them.
    std::size_t descents = 0;
    /// Whether the old count went on up to a second frame with the doubtful one's number.
    bool has_twin = false;
    /// Whether a frame counted on from the doubtful one after others had returned, as late frames allow.
    bool is_mixed = false;
    /// How many numbers the old count still lacks to reach the doubtful frame.
    Steps left_to_reach = 0;

    /// How many in a row did neither, and how far the last of them lies from the old count.
    std::size_t others = 0;
    Steps other_steps = 0;

    /// Whether more frames would not change the picture.
    bool is_clear = false;

    bool confirms() const { return followers != 0 && returns == 0; }
    /// Whether the frame that should have come next is among them.
    bool has_expected() const { return returns != 0 && lowest_return == 0; }
    /// Whether the followers are other frames than those that had their numbers. One may just be garbled.
    bool clashes() const { return clashing >= 3 || (clashing != 0 && clashing == followers); }
};

/// Reads the waiting frames of `state`. The first of them is the doubtful one, `steps` from the next number.
Sequel read_sequel(const Sequence& rule, const CounterRuler& ruler, const CounterState& state, Steps steps);

}  // namespace weir::format
