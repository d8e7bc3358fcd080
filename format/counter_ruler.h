#pragma once

#include "format/counter_state.h"
#include "format/layout.h"

namespace weir::format {

/// A signed number of frames.
using Steps = __int128;

/// A jump of more frames than this is beyond what a network's reordering explains.
inline constexpr Steps far_jump = 1024;

inline std::uint64_t successor(const Sequence& rule, std::uint64_t value) {
    return value <= rule.top - rule.step ? value + rule.step : value + rule.step - rule.top - 1;
}

/// For a sequence that follows the clock: how many frames after the one with the time `before` this one
/// comes. It is 1 where the clock cannot tell, and 0 only for the same time.
std::int64_t frames_since(const Layout& layout, std::uint64_t before, const std::byte* frame);

/// Measures where a frame belongs in its source's sequence, from its counter, period, clock and print. It
/// changes no state. A lap is one full cycle of the counter.
class CounterRuler {
public:
    /// `prints` is the source's ring of CounterState::prints. All three must outlive this.
    CounterRuler(const Layout& layout, const CounterState& state, const FramePrint* prints)
        : layout_(layout), rule_(*layout.sequence), state_(state), prints_(prints), pace_(&state.pace) {}

    /// Measures with `pace` instead of the source's own. `pace` must stay alive while it is in use.
    void use_pace(const FramePace& pace) { pace_ = &pace; }
    const FramePace& pace() const { return *pace_; }
    /// Whether the format has a clock, and the source's pace is not known yet.
    bool lacks_pace() const { return layout_.time && state_.pace.is_new(); }

    CounterCursor after(const Sighting& frame) const {
        return {successor(rule_, frame.value), frame.period, frame.time};
    }

    /// The number of frames between the cursor and `to`: 0 if `to` comes next, and -1 if it has the number of
    /// the frame before the cursor. With a steady clock, the result includes wraps of the counter.
    Steps steps(const CounterCursor& from, const Sighting& to) const;
    /// The same, measured from the next expected frame.
    Steps steps(const Sighting& to) const { return steps(state_.current.next, to); }
    /// The distance if the counter only moved forwards, by less than a lap. Negative if not in whole steps.
    Steps steps_forwards(const CounterCursor& from, const Sighting& to) const;
    /// How many periods the frame lies after the cursor. Unless they count seconds, that is 0, 1 or -1.
    std::int64_t periods(const CounterCursor& from, const Sighting& to) const;

    /// The position `steps` from the expected one, if that is earlier and in the acquisition. Otherwise 0.
    static std::uint64_t position_behind(const Acquisition& acquisition, Steps steps);
    /// Whether the print of the frame at `position` is remembered, and equals this frame's.
    bool looks_like(std::uint64_t position, const Sighting& frame) const;
    bool was_given_to_garbled(std::uint64_t position) const {
        return looks_like(position, {.print = CounterState::garbled_print});
    }
    /// Whether the frame, which is `steps` from the expected one, has arrived before.
    bool is_repeat(const Sighting& frame, Steps steps) const;
    bool is_hole(Steps steps) const;
    /// Whether the frame's number exceeds the known number of frames in a second.
    bool is_past_second(const Sighting& frame) const {
        return state_.second.is_known() && frame.value / rule_.step >= state_.second.frames();
    }
    /// Whether the frame belongs to the previous period, beyond the last number accounted for there.
    bool is_end_of_period(const Sighting& frame) const {
        return state_.period_before_span != 0 && frame.period == state_.period_before &&
               frame.value / rule_.step >= state_.period_before_span;
    }
    /// Whether a narrow counter's frames are known to look the same after each wrap.
    bool laps_look_alike() const;

    /// Ticks from the cursor to the frame, the short way round the clock.
    std::int64_t elapsed(const CounterCursor& from, const Sighting& to) const;
    /// Whether a steady clock puts the frame `steps` from the expected one.
    bool clock_agrees(const Sighting& frame, Steps steps) const;
    /// Whether too little time has passed for the `steps` frames that the counter skipped.
    bool clock_contradicts(const Sighting& frame, Steps steps) const;

private:
    Steps counter_steps(std::uint64_t from, std::uint64_t to) const;
    Steps with_wraps(const CounterCursor& from, const Sighting& to, Steps steps) const;
    Steps steps_across_periods(const CounterCursor& from, const Sighting& to) const;
    /// The number of values in one cycle of the counter.
    Steps lap() const { return (Steps{rule_.top} + 1) / rule_.step; }
    bool has_whole_lap() const;

    const Layout& layout_;
    const Sequence& rule_;
    const CounterState& state_;
    const FramePrint* prints_;
    const FramePace* pace_;
};

}  // namespace weir::format
