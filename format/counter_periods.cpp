// The part of CounterJudge that deals with a counter which restarts with each period, such as a second.

#include <cmath>
#include <utility>

#include "format/counter_judge.h"

namespace weir::format {
namespace {

/// The frames that a second of `length` lacks, and those of the seconds after it that were skipped.
std::uint64_t frames_left(const SecondEnd& end, std::uint64_t length) {
    const Ticks left = Ticks{end.skipped} * length + (length - std::min(length, end.end));
    return static_cast<std::uint64_t>(std::min<Ticks>(left, UINT64_MAX));
}

}  // namespace

std::uint64_t CounterJudge::end_period(const Sighting& frame) {
    const bool counts_seconds = rule_.seconds != Sequence::Seconds::unknown;
    const std::uint64_t later = counts_seconds
                                    ? static_cast<std::uint64_t>(ruler_.periods(current_.next, frame))
                                    : frame.period - current_.next.period;
    const std::uint64_t reached = current_.next.value / rule_.step;
    SecondEnd end{reached, later - 1, frame.value, frame.frame};
    if (state_.garbled != 0 && frame.value == 0) {
        // The garbled frames were the last of their second.
        end.end += std::exchange(state_.garbled, 0);
    }
    const bool has_finer_clock = layout_.time && layout_.time->ticks.fine != rule_.restarts_with;
    std::uint64_t lost = 0;
    if (has_finer_clock) {
        lost = end_period_by_clock(frame, end);
    } else if (counts_seconds) {
        if (state_.second.learn(end.end, end.skipped)) {
            state_.second_ends.clear();
        }
        if (state_.second.is_known()) {
            count_second_ends();
            lost = frames_lost_at(end, state_.second.frames());
            if (end.skipped != 0 && lost == 0) {
                // The next scan may have another rate.
                state_.second = {};
            }
        } else {
            if (state_.second_ends.full()) {
                state_.second_ends.take(0);
            }
            state_.second_ends.push_back(end);
        }
    }
    state_.period_before = current_.next.period;
    state_.period_before_span = std::max<std::uint64_t>(reached + lost, 1);
    return lost;
}

// The clock and the counter must agree. With both as evidence, no series of equal periods is needed.
std::uint64_t CounterJudge::end_period_by_clock(const Sighting& frame, const SecondEnd& end) {
    const FramePace& pace = ruler_.pace();
    if (!pace.is_steady()) {
        return 0;
    }
    const double in_a_second = std::round(layout_.time->rate / pace.mean());
    const bool is_second = rule_.seconds != Sequence::Seconds::unknown && in_a_second < 1e15;
    state_.second.learn(is_second ? static_cast<std::uint64_t>(in_a_second) : end.end, 0);
    const Steps passed = Steps{frames_left(end, state_.second.frames())} + end.next_value / rule_.step;
    const Steps garbled = end.end - current_.next.value / rule_.step;
    return ruler_.clock_agrees(frame, passed + garbled) ? frames_lost_at(end, state_.second.frames()) : 0;
}

std::uint64_t CounterJudge::frames_lost_at(const SecondEnd& end, std::uint64_t length) {
    if (end.skipped == 0 || end.end < length || end.next_value != 0) {
        return frames_left(end, length);
    }
    // The board stopped and started on the second, as it does between two scans.
    ++counts_.interruptions;
    return 0;
}

void CounterJudge::count_second_ends() {
    const std::uint64_t length = state_.second.frames();
    for (const SecondEnd& end : state_.second_ends) {
        add_missing({.frame = end.next_frame,
                     .sequence = end.end * rule_.step,
                     .count = frames_lost_at(end, length)});
    }
    state_.second_ends.clear();
}

}  // namespace weir::format
