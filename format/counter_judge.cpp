#include "format/counter_judge.h"

#include <utility>

namespace weir::format {
namespace {

/// A frame may still come for this many numbers before the first of an acquisition.
constexpr std::uint64_t head_room = 64;
/// The furthest that a shuffled frame can be from its proper position.
constexpr Steps deepest_shuffle = 2 * far_jump;
/// The most positions that one gap can use, so that wild counter values cannot make positions wrap.
constexpr std::uint64_t longest_hole = std::uint64_t{1} << 40U;
constexpr Steps lookahead = CounterState::lookahead;

std::uint64_t saturated(Steps count) {
    return static_cast<std::uint64_t>(std::clamp<Steps>(count, 0, UINT64_MAX));
}

}  // namespace

CounterJudge::CounterJudge(const Layout& layout, CounterState& state, const FramePrint* prints)
    : layout_(layout),
      rule_(*layout.sequence),
      state_(state),
      counts_(state.counts),
      current_(state.current),
      ruler_(layout, state, prints) {}

CounterJudge::CounterJudge(const Layout& layout, CounterState& state, FramePrint* prints,
                           std::vector<Gap>& gaps, std::uint32_t source)
    : CounterJudge(layout, state, prints) {
    prints_ = prints;
    gaps_ = &gaps;
    source_ = source;
}

CounterJudge::Preview CounterJudge::preview(const Layout& layout, const CounterState& state,
                                            const FramePrint* prints) {
    if (state.waiting.empty() && state.second_ends.empty()) {
        return {state.counts, state.current.position};
    }
    CounterState copy = state;
    CounterJudge(layout, copy, prints).finish();
    return {copy.counts, copy.current.position};
}

void CounterJudge::take(const Sighting& frame) {
    if (current_.position == 0 || std::exchange(state_.follows_pause, false)) {
        begin(frame);
        state_.is_calm = !may_hide_laps();
        return;
    }
    auto& waiting = state_.waiting;
    const auto is_same = [&frame](const Sighting& other) {
        return other.print == frame.print && other.value == frame.value;
    };
    // Search only the window: further back, a narrow counter may have wrapped to an identical new frame.
    if (std::any_of(waiting.end() - std::min<std::size_t>(waiting.size(), rule_.window), waiting.end(),
                    is_same)) {
        ++counts_.repeated;
        return;
    }
    waiting.push_back(frame);
    while (!waiting.empty() && judge_first(false)) {
    }
    state_.is_shuffled = state_.is_shuffled && !waiting.empty();
    state_.is_calm = waiting.empty() && state_.garbled == 0 && !may_hide_laps();
}

void CounterJudge::finish() {
    while (!state_.waiting.empty()) {
        judge_first(true);
    }
    SecondLength& second = state_.second;
    // The last second is incomplete, so it counts only if it is as long as the longest.
    if (const std::uint64_t end = current_.next.value / rule_.step;
        !state_.second_ends.empty() && end >= second.frames()) {
        second.learn(end, 0);
    }
    if (second.is_likely()) {
        count_second_ends();
    }
    state_.second_ends.clear();
}

void CounterJudge::pass_pause() {
    finish();
    state_.follows_pause = true;
    state_.is_calm = false;
}

bool CounterJudge::judge_first(bool at_end) {
    const Sighting frame = state_.waiting[0];
    ruler_.use_pace(state_.pace);
    Steps steps = ruler_.steps(frame);
    if (steps == 0 && frame.period == current_.next.period) {
        if (may_hide_laps()) {
            if (!at_end && !state_.waiting.full()) {
                return false;
            }
            const FramePace later_pace = pace_of_waiting_frames();
            ruler_.use_pace(later_pace);
            steps = std::max<Steps>(ruler_.steps(frame), 0);
            ruler_.use_pace(state_.pace);
        }
        advance(state_.waiting.take(0), steps);
        return true;
    }
    if (ruler_.is_repeat(frame, steps)) {
        state_.waiting.take(0);
        ++counts_.repeated;
        return true;
    }
    if (const std::size_t descents = deep_descents(); descents != 0 || state_.is_shuffled) {
        if (!at_end && !state_.waiting.full()) {
            return false;
        }
        const bool is_ending = state_.is_shuffled && !state_.waiting.full();
        state_.is_shuffled = is_ending || (descents >= 3 && 5 * descents >= state_.waiting.size());
        if (state_.is_shuffled && take_shuffled(frame, steps)) {
            state_.waiting.take(0);
            return true;
        }
    }
    FramePace later_pace;
    if (ruler_.lacks_pace()) {
        later_pace = pace_of_waiting_frames();
        ruler_.use_pace(later_pace.is_steady() ? later_pace : state_.pace);
        steps = ruler_.steps(frame);
    }
    const Sequel sequel = read_sequel(rule_, ruler_, state_, steps);
    const bool can_judge = sequel.is_clear || at_end || state_.waiting.full();
    if (can_judge && steps >= 0) {
        judge_ahead(steps, sequel);
    } else if (can_judge) {
        judge_behind(steps, sequel);
    }
    ruler_.use_pace(state_.pace);
    return can_judge;
}

Steps CounterJudge::shuffle_reach() const {
    return rule_.narrow ? rule_.window : deepest_shuffle;
}

std::size_t CounterJudge::deep_descents() const {
    constexpr Steps shallow = 4;
    std::size_t descents = 0;
    for (std::size_t index = 1; index < state_.waiting.size(); ++index) {
        const Steps steps = ruler_.steps(ruler_.after(state_.waiting[index - 1]), state_.waiting[index]);
        descents += steps < -shallow && steps >= -shuffle_reach() ? 1 : 0;
    }
    return descents;
}

// When frames are shuffled, later ones say nothing about this one. Accept its number if that is unused.
bool CounterJudge::take_shuffled(const Sighting& frame, Steps steps) {
    if (steps > shuffle_reach() || steps < -shuffle_reach() || ruler_.is_past_second(frame)) {
        return false;
    }
    if (steps >= 0) {
        // Do not end a period while its last frames may still arrive.
        const bool is_in_period = frame.period == current_.next.period;
        if (is_in_period) {
            advance(frame, steps);
        }
        return is_in_period;
    }
    if (take_end_of_period(frame)) {
        return true;
    }
    const std::uint64_t position = CounterRuler::position_behind(current_, steps);
    if (position == 0) {
        return take_before_start(frame, steps, deepest_shuffle);
    }
    const bool is_late = state_.holes.has(position) || ruler_.was_given_to_garbled(position) ||
                         state_.holes.fill_forgotten(position);
    if (is_late) {
        take_late(frame, position);
    }
    return is_late;
}

bool CounterJudge::may_hide_laps() const {
    return rule_.narrow && ruler_.lacks_pace();
}

FramePace CounterJudge::pace_of_waiting_frames() const {
    FramePace pace;
    for (std::size_t index = 1; index < state_.waiting.size(); ++index) {
        const CounterCursor cursor = ruler_.after(state_.waiting[index - 1]);
        if (state_.waiting[index].value == cursor.value) {
            pace.take(ruler_.elapsed(cursor, state_.waiting[index]));
        }
    }
    return pace;
}

void CounterJudge::judge_ahead(Steps steps, const Sequel& sequel) {
    if (sequel.returns != 0) {
        judge_overtaker(steps, sequel);
        return;
    }
    const Sighting frame = state_.waiting.take(0);
    if (sequel.followers == 0) {
        if (is_lone_and_garbled(frame, steps, sequel)) {
            take_garbled();
        } else {
            advance(frame, steps);
        }
    } else if (current_.position - current_.start == 1 && steps != 0 && ruler_.clock_agrees(frame, 0)) {
        // The only frame before this one had a garbled counter, so start again from here.
        begin(frame);
    } else if (take_back_restart(frame, steps)) {
        return;
    } else if (jump_is_restart(frame, steps)) {
        restart(frame);
    } else {
        advance(frame, steps);
    }
}

// The frame is ahead, and later frames continue the old count. Either it overtook them or it is garbled.
void CounterJudge::judge_overtaker(Steps steps, const Sequel& sequel) {
    const Sighting frame = state_.waiting[0];
    if (take_straggler(frame, steps, sequel)) {
        state_.waiting.take(0);
        return;
    }
    const bool in_time = ruler_.clock_agrees(frame, steps);
    const bool is_far = steps > far_jump;
    const bool is_false = (sequel.has_twin && !in_time) || (steps != 0 && ruler_.clock_agrees(frame, 0)) ||
                          (ruler_.is_past_second(frame) && !sequel.is_mixed && sequel.followers == 0);
    const bool in_order = 8 * sequel.descents <= (sequel.is_mixed ? 0 : sequel.returns);
    const bool is_left_out = in_order && !sequel.is_mixed && sequel.left_to_reach > 2;
    const bool is_long_left_out = in_order && sequel.followers == 0 && sequel.returns >= 8;
    if (sequel.has_expected()) {
        const bool is_lone = is_left_out && sequel.followers == 0 && sequel.returns >= 2 &&
                             (is_far || state_.early < current_.position);
        const bool is_abandoned = sequel.last_returns >= 8 || (!in_time && !sequel.is_mixed);
        if (is_false || is_lone || (is_far && is_abandoned)) {
            take_extra(state_.waiting.take(0), steps);
            return;
        }
    } else {
        const bool fills_gap = sequel.first_return > sequel.followers && (is_left_out || is_long_left_out);
        if (is_false || (!in_time && (is_far || fills_gap))) {
            state_.waiting.take(0);
            take_garbled();
            return;
        }
    }
    if (is_far) {
        advance(state_.waiting.take(0), steps);
    } else {
        // Put the frames back in order, so that only real gaps are reported.
        ++counts_.reordered;
        advance(state_.waiting.take(sequel.lowest_at), sequel.lowest_return);
        counts_.late_before_mark += current_.position <= state_.mark ? 1 : 0;
    }
}

bool CounterJudge::is_lone_and_garbled(const Sighting& frame, Steps steps, const Sequel& sequel) const {
    if (frame.period != current_.next.period) {
        return frame.value == current_.next.value && frame.value != 0;
    }
    if (ruler_.clock_agrees(frame, steps)) {
        return false;
    }
    const bool count_went_on_below = sequel.other_steps > 0 && sequel.other_steps < steps;
    return ruler_.is_past_second(frame) || ruler_.clock_contradicts(frame, steps) ||
           (sequel.others != 0 && (count_went_on_below || steps > far_jump));
}

// For a jump forwards that the next frames have confirmed.
bool CounterJudge::jump_is_restart(const Sighting& frame, Steps steps) const {
    if (frame.period != current_.next.period || steps == 0 || ruler_.clock_agrees(frame, steps)) {
        return false;
    }
    const bool is_steady = ruler_.pace().is_steady();
    const bool is_contradicted = is_steady && ruler_.clock_contradicts(frame, steps);
    if (rule_.narrow) {
        const bool went_back = ruler_.elapsed(current_.next, frame) < 0;
        return !ruler_.laps_look_alike() &&
               (is_contradicted || (frame.value == 0 && (is_steady || went_back)));
    }
    // From the upper half of the counter's range, a reset to its start looks like a jump forwards.
    const bool is_at_start = frame.value < current_.next.value && frame.value / rule_.step < 16;
    return (steps > far_jump && (is_contradicted || is_at_start)) ||
           (is_at_start && is_steady && steps > lookahead);
}

void CounterJudge::judge_behind(Steps steps, const Sequel& sequel) {
    const Sighting frame = state_.waiting.take(0);
    if (take_if_late(frame, steps, sequel) ||
        (!sequel.confirms() && take_lone_behind(frame, steps, sequel))) {
        return;
    }
    const Steps forwards = ruler_.steps_forwards(current_.next, frame);
    const bool is_second_frame = current_.position - current_.start == 1;
    if (is_second_frame && sequel.confirms() && (ruler_.clock_agrees(frame, 0) || steps < -far_jump)) {
        // The only frame before this one had a garbled counter, so start again from here.
        begin(frame);
    } else if (rule_.narrow && frame.period == current_.next.period && forwards >= 0 &&
               !jump_is_restart(frame, forwards)) {
        advance(frame, forwards);
    } else {
        restart(frame);
    }
}

// Handles a frame whose number is still awaited, although a restart or garbling could also produce it.
bool CounterJudge::take_if_late(const Sighting& frame, Steps steps, const Sequel& sequel) {
    const bool is_out_of_time =
        ruler_.pace().is_steady() && sequel.followers >= 4 && !ruler_.clock_agrees(frame, steps);
    const std::uint64_t position = CounterRuler::position_behind(current_, steps);
    // A new acquisition counts up in order, whereas frames resent to fill old gaps are far apart.
    const bool is_scattered =
        !rule_.narrow && sequel.close_followers == 0 && sequel.returns == 0 && state_.waiting.size() >= 2;
    if (is_scattered && position != 0 && !ruler_.is_hole(steps) && state_.holes.fill_forgotten(position)) {
        take_late(frame, position);
        return true;
    }
    if (sequel.confirms() && (sequel.clashes() || is_out_of_time)) {
        return false;
    }
    if (take_end_of_period(frame)) {
        return true;
    }
    if (ruler_.was_given_to_garbled(position)) {
        // The garbled frame must have had another number, which was counted as missing.
        take_late(frame, position);
        return true;
    }
    if (!ruler_.is_hole(steps)) {
        return false;
    }
    // A lone frame from inside a long outage that takes the place of the expected one is rarely just late.
    const bool is_in_outage = steps < -lookahead && ruler_.is_hole(steps - 1) && ruler_.is_hole(steps + 1) &&
                              sequel.followers == 0 && sequel.first_return == 1 && sequel.descents == 0 &&
                              !ruler_.pace().is_steady() && ruler_.elapsed(current_.next, frame) >= 0;
    if (!sequel.confirms() && !sequel.has_expected() && (ruler_.clock_agrees(frame, 0) || is_in_outage)) {
        take_garbled();
    } else {
        take_late(frame, position);
    }
    return true;
}

// Handles a frame that is behind and has no followers. It can be a restart only at the end of the stream.
bool CounterJudge::take_lone_behind(const Sighting& frame, Steps steps, const Sequel& sequel) {
    const bool has_next_time = ruler_.clock_agrees(frame, 0);
    const bool is_extra = sequel.has_expected() || (steps < -far_jump && ruler_.clock_agrees(frame, steps));
    const std::uint64_t length = current_.position - current_.start;
    // Accepting it would open a gap before the first frame, while the count skips exactly one number for it.
    const bool fills_gap = sequel.returns != 0 && sequel.lowest_return == 1 && -steps > length + 1;
    const bool is_young = length <= lookahead && !has_next_time && !fills_gap;
    if (take_straggler(frame, steps, sequel) ||
        ((is_extra || is_young) && take_before_start(frame, steps, head_room))) {
        return true;
    }
    if (is_extra) {
        take_extra(frame, steps);
    } else if (sequel.returns != 0 || sequel.others != 0 || has_next_time) {
        take_garbled();
    } else {
        return false;
    }
    return true;
}

// Handles a frame from the acquisition before the last restart that arrives during this one.
bool CounterJudge::take_straggler(const Sighting& frame, Steps steps, const Sequel& sequel) {
    Acquisition& former = state_.former;
    if (former.position == 0) {
        return false;
    }
    const Steps from_former = ruler_.steps(former.next, frame);
    const std::uint64_t position = CounterRuler::position_behind(former, from_former);
    if (ruler_.looks_like(position, frame) && !(rule_.narrow && ruler_.laps_look_alike())) {
        ++counts_.repeated;
        return true;
    }
    const bool is_foreign = !rule_.narrow && sequel.has_expected() &&
                            (steps > lookahead || steps < -lookahead) &&
                            current_.position - current_.start < head_room;
    if (is_foreign && position != 0 && state_.holes.has(position)) {
        take_late(frame, position);
        return true;
    }
    if (is_foreign && from_former == 0) {
        ++counts_.reordered;
        former.next = ruler_.after(frame);
        ++former.position;
        return true;
    }
    return false;
}

bool CounterJudge::take_end_of_period(const Sighting& frame) {
    // If the frame has the expected number, its period is more likely garbled.
    if (!ruler_.is_end_of_period(frame) || frame.value == current_.next.value) {
        return false;
    }
    ++counts_.reordered;
    if (!state_.second_ends.empty()) {
        ++state_.second_ends.back().end;
    }
    return true;
}

bool CounterJudge::take_before_start(const Sighting& frame, Steps steps, Steps most) {
    const Steps before = -steps - (current_.position - current_.start);
    if (before <= 0 || before > most || current_.start - before <= state_.former.position) {
        return false;
    }
    const std::uint64_t between = saturated(before - 1);
    current_.start -= between + 1;
    state_.holes.add(current_.start + 1, between);
    add_missing({.frame = frame.frame, .sequence = successor(rule_, frame.value), .count = between});
    ++counts_.reordered;
    remember(current_.start, frame);
    return true;
}

// Undoes a restart when the count resumes exactly where it had been. The cause was then a repeat of frames
// too old to be remembered, or a counter bit that stuck for a while.
bool CounterJudge::take_back_restart(const Sighting& frame, Steps steps) {
    if (state_.former.position == 0 || steps <= far_jump) {
        return false;
    }
    const std::uint64_t since = current_.position - current_.start;
    const Steps from_former = ruler_.steps(state_.former.next, frame);
    if (from_former != 0 && from_former != since) {
        return false;
    }
    --counts_.resets;
    if (from_former == 0) {
        const Sighting next{current_.next.value, current_.next.period, current_.next.time, 0, 0};
        const bool came_before =
            -ruler_.steps(state_.former.next, next) < state_.former.position - state_.former.start;
        (came_before ? counts_.repeated : counts_.reordered) += since;
    }
    begin(frame);
    state_.former = {};
    return true;
}

void CounterJudge::take_garbled() {
    ++counts_.strays;
    ++state_.garbled;
}

// Handles a frame that arrived between two consecutive frames.
void CounterJudge::take_extra(const Sighting& frame, Steps steps) {
    const std::uint64_t position = CounterRuler::position_behind(current_, steps);
    if (position == 0 && steps < 0) {
        ++counts_.reordered;
    } else if (position == 0) {
        ++counts_.strays;
        const std::uint64_t ahead = current_.position + saturated(steps);
        if (ahead == state_.early + state_.early_count && state_.early_count < lookahead) {
            ++state_.early_count;
        } else if (steps <= far_jump || ruler_.clock_agrees(frame, steps) ||
                   state_.early < current_.position) {
            state_.early = ahead;
            state_.early_count = 1;
        }
        // It may also be garbled, and have changed places with the next.
        state_.garbled += ruler_.clock_agrees(frame, 1) ? 1 : 0;
    } else if (state_.holes.fill_forgotten(position)) {
        ++counts_.reordered;
        counts_.missing -= std::min<std::uint64_t>(counts_.missing, 1);
    } else if (current_.position - position > CounterState::prints) {
        ++counts_.repeated;
    } else {
        ++counts_.strays;
    }
}

void CounterJudge::take_late(const Sighting& frame, std::uint64_t position) {
    if (state_.holes.has(position)) {
        state_.holes.fill(position);
    }
    ++counts_.reordered;
    counts_.missing -= std::min<std::uint64_t>(counts_.missing, 1);
    counts_.late_before_mark += position < state_.mark ? 1 : 0;
    remember(position, frame);
}

void CounterJudge::restart(const Sighting& frame) {
    ++counts_.resets;
    state_.former = current_;
    if (state_.second.is_likely()) {
        count_second_ends();
    }
    state_.second_ends.clear();
    state_.second = {};
    begin(frame);
}

void CounterJudge::begin(const Sighting& frame) {
    const std::uint64_t start =
        current_.position + (current_.position == 0 ? saturated(2 * deepest_shuffle) : 2 * head_room);
    current_ = {.next = ruler_.after(frame), .position = start + 1, .start = start};
    state_.garbled = 0;
    state_.early = state_.early_count = 0;
    state_.period_before_span = 0;
    remember(start, frame);
}

void CounterJudge::advance(const Sighting& frame, Steps steps) {
    const bool is_new_period = frame.period != current_.next.period;
    const std::uint64_t passed =
        saturated(is_new_period ? Steps{end_period(frame)} + frame.value / rule_.step : steps);
    if (passed != 0) {
        pass_over(passed, frame);
    } else if (layout_.time) {
        state_.pace.take(ruler_.elapsed(current_.next, frame));
    }
    state_.garbled = 0;
    remember(current_.position++, frame);
    current_.next = ruler_.after(frame);
}

void CounterJudge::pass_over(std::uint64_t count, const Sighting& frame) {
    const std::uint64_t garbled = std::min(state_.garbled, count);
    const std::uint64_t first = current_.position + garbled;
    current_.position += std::min(count, longest_hole);
    state_.holes.add(first, current_.position - first);
    for (std::uint64_t position = first - garbled; position != first; ++position) {
        remember(position, {.print = CounterState::garbled_print});
    }
    std::uint64_t lost = count - garbled;
    for (std::uint64_t early = state_.early; early != state_.early + state_.early_count; ++early) {
        if (early >= first && state_.holes.has(early)) {
            state_.holes.fill(early);
            ++counts_.reordered;
            --lost;
        }
    }
    Ticks value = current_.next.value;
    if (frame.period != current_.next.period && count == frame.value / rule_.step) {
        value = 0;
    }
    value = (value + Ticks{garbled} * rule_.step) % (Ticks{rule_.top} + 1);
    add_missing({.frame = frame.frame, .sequence = static_cast<std::uint64_t>(value), .count = lost});
}

void CounterJudge::add_missing(const Gap& gap) {
    counts_.missing = saturated(Steps{counts_.missing} + gap.count);
    if (gap.count != 0 && gaps_ != nullptr && gaps_->size() < gaps_->capacity()) {
        gaps_->push_back(gap);
        gaps_->back().source = source_;
    }
}

void CounterJudge::remember(std::uint64_t position, const Sighting& frame) {
    if (prints_ != nullptr && current_.position - position <= CounterState::prints) {
        prints_[position % CounterState::prints] = frame.print;
    }
}

}  // namespace weir::format
