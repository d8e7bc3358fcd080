#pragma once

#include <vector>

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

/// Classifies one source's frames when they do not arrive in sequence. It decides which are missing, late,
/// repeated or garbled, and where the counter restarted.
///
/// An unexpected frame waits, with all frames after it, until those show what happened. The counts therefore
/// depend only on the order of the frames, and a jump that proves false never becomes a Gap. A judge is
/// created for a single call, and its arguments must outlive it.
class CounterJudge {
public:
    /// `prints` is the source's ring. Gaps of `source` are appended to `gaps` while it has capacity.
    CounterJudge(const Layout& layout, CounterState& state, FramePrint* prints, std::vector<Gap>& gaps,
                 std::uint32_t source);

    void take(const Sighting& frame);
    /// Judges the waiting frames, because no more will come.
    void finish();
    /// Frames were left out on purpose, so the next one may have any number.
    void pass_pause();

    struct Preview {
        CounterState::Counts counts;
        std::uint64_t position;
    };
    /// The result that finish() would give, without changing the state.
    static Preview preview(const Layout& layout, const CounterState& state, const FramePrint* prints);

private:
    /// A judge that writes nothing but `state`.
    CounterJudge(const Layout& layout, CounterState& state, const FramePrint* prints);

    /// Judges the first waiting frame. Returns false if that needs more frames, and `at_end` is not set.
    bool judge_first(bool at_end);
    void judge_ahead(Steps steps, const Sequel& sequel);
    void judge_overtaker(Steps steps, const Sequel& sequel);
    void judge_behind(Steps steps, const Sequel& sequel);
    bool is_lone_and_garbled(const Sighting& frame, Steps steps, const Sequel& sequel) const;
    bool jump_is_restart(const Sighting& frame, Steps steps) const;
    /// Counts the waiting frames that are well behind their predecessor, but within shuffle_reach().
    std::size_t deep_descents() const;
    Steps shuffle_reach() const;
    /// Whether a frame with the expected number may hide whole laps of the counter, as the pace is unknown.
    bool may_hide_laps() const;
    FramePace pace_of_waiting_frames() const;

    // Each of these returns true if the frame was of its kind and has been counted.
    bool take_if_late(const Sighting& frame, Steps steps, const Sequel& sequel);
    bool take_lone_behind(const Sighting& frame, Steps steps, const Sequel& sequel);
    bool take_straggler(const Sighting& frame, Steps steps, const Sequel& sequel);
    bool take_end_of_period(const Sighting& frame);
    bool take_before_start(const Sighting& frame, Steps steps, Steps most);
    bool take_shuffled(const Sighting& frame, Steps steps);
    bool take_back_restart(const Sighting& frame, Steps steps);

    void take_garbled();
    void take_extra(const Sighting& frame, Steps steps);
    void take_late(const Sighting& frame, std::uint64_t position);
    void restart(const Sighting& frame);
    void begin(const Sighting& frame);
    void advance(const Sighting& frame, Steps steps);
    void pass_over(std::uint64_t count, const Sighting& frame);

    /// Returns how many frames were lost between the current period's last frame and the frame's period.
    std::uint64_t end_period(const Sighting& frame);
    std::uint64_t end_period_by_clock(const Sighting& frame, const SecondEnd& end);
    std::uint64_t frames_lost_at(const SecondEnd& end, std::uint64_t length);
    void count_second_ends();

    void add_missing(const Gap& gap);
    void remember(std::uint64_t position, const Sighting& frame);

    const Layout& layout_;
    const Sequence& rule_;
    CounterState& state_;
    CounterState::Counts& counts_;
    Acquisition& current_;
    CounterRuler ruler_;
    /// Both are null in a preview.
    FramePrint* prints_ = nullptr;
    std::vector<Gap>* gaps_ = nullptr;
    std::uint32_t source_ = 0;
};

}  // namespace weir::format
