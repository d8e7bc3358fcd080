#pragma once

#include "format/counter_ruler.h"

namespace weir::format {

/// The evidence that later frames give about a doubtful frame. Each later frame is a follower, which
/// continues from the doubtful frame's number; a return, which continues the old count; or neither.
struct Sequel {
    /// The followers before the first return.
    std::size_t followers = 0;
    /// The followers that reuse an earlier frame's number with different contents.
    std::size_t clashing = 0;
    /// The followers whose number comes directly after the previous one.
    std::size_t close_followers = 0;

    std::size_t returns = 0;
    /// The returns since the last follower.
    std::size_t last_returns = 0;
    /// How many numbers the first return skipped.
    Steps first_return = 0;
    /// The same for the lowest return, and its index among the waiting frames.
    Steps lowest_return = 0;
    std::size_t lowest_at = 0;
    /// The returns that have a lower number than the previous return.
    std::size_t descents = 0;
    /// Whether the old count reached a second frame with the doubtful frame's number.
    bool has_twin = false;
    /// Whether a follower came after a return, as happens with late frames.
    bool is_mixed = false;
    /// How many numbers the old count still lacks to reach the doubtful frame.
    Steps left_to_reach = 0;

    /// The consecutive frames that were neither, and the last one's distance from the old count.
    std::size_t others = 0;
    Steps other_steps = 0;

    /// Whether more frames would not change the conclusion.
    bool is_clear = false;

    bool confirms() const { return followers != 0 && returns == 0; }
    /// Whether the expected frame is among the returns.
    bool has_expected() const { return returns != 0 && lowest_return == 0; }
    /// Whether the followers differ from earlier frames with their numbers. A single clash may be garbling.
    bool clashes() const { return clashing >= 3 || (clashing != 0 && clashing == followers); }
};

/// Examines the waiting frames of `state`. The first is the doubtful one, `steps` from the expected number.
Sequel read_sequel(const Sequence& rule, const CounterRuler& ruler, const CounterState& state, Steps steps);

}  // namespace weir::format
