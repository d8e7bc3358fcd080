#pragma once

#include <vector>

#include "format/sequel.h"

namespace weir::format {

/// Decides what became of the frames of one source that do not simply come next: which are missing, late,
/// repeated or garbled, and where the counter restarted.
///
/// Such a frame waits, with all that follow it, until they show what it was. So the counts depend only on the
/// order of the frames, and a jump that is taken back never becomes a Gap. A judge is made for one call, and
/// all that it is given must outlive it.
class CounterJudge {
public:
    /// `prints` is the source's ring. Gaps are added to `gaps`, as those of `source`, while it has capacity.
    CounterJudge(const Layout& layout, CounterState& state, FramePrint* prints, std::vector<Gap>& gaps,
                 std::uint32_t source);

    void take(const Sighting& frame);
    /// No more frames will come: judges those that wait.
    void finish();
    /// Frames were left out on purpose, so the next one may have any number.
    void pass_pause();

    struct Preview {
        CounterState::Counts counts;
        std::uint64_t position;
    };
    /// What finish() would arrive at.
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
    /// How many of the waiting frames lie well behind the one before them, but within shuffle_reach().
    std::size_t deep_descents() const;
    Steps shuffle_reach() const;
    /// Until the pace is known, whole laps may lie before a frame that has the next number.
    bool may_hide_laps() const;
    FramePace pace_of_waiting_frames() const;

    // Each of these returns whether the frame was of its kind, and is counted.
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

    /// Returns how many frames were lost between the current period's last and the frame's period.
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
