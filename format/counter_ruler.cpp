#include "format/counter_ruler.h"

#include <cmath>

namespace weir::format {
namespace {

/// The distance to a counter value that is not a whole number of steps away. Only a restart explains that.
constexpr Steps off_step = -(Steps{1} << 70U);
constexpr std::uint64_t seconds_a_day = 86400;

std::uint64_t from_bcd(std::uint64_t digits) {
    return digits == 0 ? 0 : from_bcd(digits >> 4U) * 10 + (digits & 0xfU);
}

/// The lowest five digits are the second of the day, and the others are the day.
std::uint64_t bcd_seconds(std::uint64_t digits) {
    return from_bcd(digits >> 20U) * seconds_a_day + from_bcd(digits & 0xfffffU);
}

}  // namespace

std::int64_t frames_since(const Layout& layout, std::uint64_t before, const std::byte* frame) {
    const Timestamp& time = *layout.time;
    const std::int64_t elapsed =
        short_way(before, static_cast<std::uint64_t>(time.ticks.read(frame)), time.modulus);
    const double interval = layout.interval->read(frame);
    const std::int64_t frames = interval == 0 ? 0 : std::llround(static_cast<double>(elapsed) / interval);
    return frames == 0 && elapsed != 0 ? 1 : frames;
}

Steps CounterRuler::steps(const CounterCursor& from, const Sighting& to) const {
    if (to.period != from.period) {
        return steps_across_periods(from, to);
    }
    const Steps by_counter = counter_steps(from.value, to.value);
    if (pace_->is_steady() && by_counter != off_step) {
        return with_wraps(from, to, by_counter);
    }
    // A narrow counter may be far behind as well as ahead. An earlier time shows which.
    const bool is_late = rule_.narrow && by_counter > 0 && &from == &state_.current.next &&
                         elapsed(from, to) < 0 && has_whole_lap() && is_hole(by_counter - lap());
    return is_late ? by_counter - lap() : by_counter;
}

Steps CounterRuler::counter_steps(std::uint64_t from, std::uint64_t to) const {
    const std::uint64_t ahead = to >= from ? to - from : to - from + rule_.top + 1;
    if (ahead == 0) {
        return 0;
    }
    const std::uint64_t behind = rule_.top - ahead + 1;
    const bool is_behind = rule_.narrow ? behind % rule_.step == 0 && behind / rule_.step <= rule_.window
                                        : ahead > rule_.top / 2;
    const std::uint64_t distance = is_behind ? behind : ahead;
    if (distance % rule_.step != 0) {
        return off_step;
    }
    return is_behind ? -Steps{distance / rule_.step} : Steps{distance / rule_.step};
}

Steps CounterRuler::steps_forwards(const CounterCursor& from, const Sighting& to) const {
    const std::uint64_t ahead = to.value - from.value + (to.value < from.value ? rule_.top + 1 : 0);
    return ahead % rule_.step == 0 ? Steps{ahead / rule_.step} : off_step;
}

bool CounterRuler::has_whole_lap() const {
    return rule_.top <= UINT32_MAX && (rule_.top + 1) % rule_.step == 0;
}

Steps CounterRuler::with_wraps(const CounterCursor& from, const Sighting& to, Steps steps) const {
    if (!has_whole_lap()) {
        return steps;
    }
    const auto numbers = static_cast<double>(lap());
    const double by_clock = pace_->intervals_in(elapsed(from, to)) - 1;
    const double wraps = std::round((by_clock - static_cast<double>(steps)) / numbers);
    // A clock that wraps with the counter makes each lap look like the one before.
    const bool is_first_lap = lap() >= state_.current.position - state_.current.start;
    if (wraps == 0 || (wraps < 0 && (laps_look_alike() || (steps == 0 && is_first_lap)))) {
        return steps;
    }
    // A pause can last any time, so the clock must match the counter too closely for chance.
    const double most_error = std::max(0.3, numbers / 64);
    const double error = pace_->is_whole(elapsed(from, to)) ? 0.1 : 2 * pace_->uncertainty(by_clock);
    const bool is_rough = error > 0.6;
    const bool may_be_pause = error > numbers / 4 || (steps == 0 && wraps > 0 && pace_->has_paused()) ||
                              (is_rough && (steps == 0 || to.value == 0));
    const double miss = std::abs(by_clock - static_cast<double>(steps) - wraps * numbers);
    return miss <= std::min(error, most_error) && !may_be_pause ? steps + static_cast<Steps>(wraps) * lap()
                                                                : steps;
}

std::int64_t CounterRuler::periods(const CounterCursor& from, const Sighting& to) const {
    if (rule_.seconds == Sequence::Seconds::binary) {
        return short_way(from.period, to.period, Ticks{rule_.restarts_with->largest()} + 1);
    }
    if (rule_.seconds == Sequence::Seconds::bcd) {
        const std::uint64_t last_day = from_bcd(rule_.restarts_with->largest() >> 20U & 0x99999999999U);
        return short_way(bcd_seconds(from.period), bcd_seconds(to.period),
                         Ticks{last_day + 1} * seconds_a_day);
    }
    if (to.period == from.period) {
        return 0;
    }
    const bool is_before = state_.period_before_span != 0 && to.period == state_.period_before;
    return is_before || to.period == state_.current.next.period ? -1 : 1;
}

Steps CounterRuler::steps_across_periods(const CounterCursor& from, const Sighting& to) const {
    const Steps length = state_.second.is_known() ? state_.second.frames() : 0;
    const Steps done = from.value / rule_.step;
    const Steps index = to.value / rule_.step;
    const Steps later = periods(from, to);
    if (later > 0) {
        return std::max<Steps>(length - done, 0) + (later - 1) * length + index;
    }
    const bool is_before = state_.period_before_span != 0 && to.period == state_.period_before &&
                           from.period == state_.current.next.period;
    const Steps span = is_before ? state_.period_before_span : -later * length;
    return -(done + std::max<Steps>(span - index, 1));
}

std::uint64_t CounterRuler::position_behind(const Acquisition& acquisition, Steps steps) {
    const bool is_inside = steps < 0 && -steps <= acquisition.position - acquisition.start;
    return is_inside ? acquisition.position + static_cast<std::uint64_t>(steps) : 0;
}

bool CounterRuler::looks_like(std::uint64_t position, const Sighting& frame) const {
    return position != 0 && state_.current.position - position <= CounterState::prints &&
           prints_[position % CounterState::prints] == frame.print && !state_.holes.has(position);
}

bool CounterRuler::is_repeat(const Sighting& frame, Steps steps) const {
    // A narrow counter that seems to have gone forwards may instead have gone back by the rest of its lap.
    if (rule_.narrow && steps > 0 && steps < lap() && has_whole_lap() && !laps_look_alike()) {
        steps -= lap();
    }
    return looks_like(position_behind(state_.current, steps), frame);
}

bool CounterRuler::is_hole(Steps steps) const {
    const std::uint64_t position = position_behind(state_.current, steps);
    return position != 0 && state_.holes.has(position);
}

bool CounterRuler::laps_look_alike() const {
    constexpr std::uint64_t tries = 8;
    if (lap() + tries > CounterState::prints || lap() >= state_.current.position - state_.current.start) {
        // There is no evidence yet. Frames that contain a clock are unlikely to look alike.
        return !layout_.time || (lap() <= far_jump && state_.pace.mean() == 0);
    }
    const auto numbers = static_cast<std::uint64_t>(lap());
    for (std::uint64_t back = 1; back <= tries; ++back) {
        const std::uint64_t position = state_.current.position - back;
        if (position - numbers >= state_.current.start && !state_.holes.has(position) &&
            prints_[position % CounterState::prints] ==
                prints_[(position - numbers) % CounterState::prints]) {
            return true;
        }
    }
    return false;
}

std::int64_t CounterRuler::elapsed(const CounterCursor& from, const Sighting& to) const {
    return layout_.time ? short_way(from.time, to.time, layout_.time->modulus) : 0;
}

bool CounterRuler::clock_agrees(const Sighting& frame, Steps steps) const {
    if (!pace_->is_steady()) {
        return false;
    }
    const double by_clock = pace_->intervals_in(elapsed(state_.current.next, frame)) - 1;
    const double error = std::min(2 * pace_->uncertainty(by_clock), std::abs(by_clock) / 16);
    return std::abs(by_clock - static_cast<double>(steps)) < 0.5 + error;
}

bool CounterRuler::clock_contradicts(const Sighting& frame, Steps steps) const {
    if (!layout_.time || pace_->mean() == 0) {
        return false;
    }
    const double needed = static_cast<double>(steps) + 1;
    const double passed = pace_->intervals_in(elapsed(state_.current.next, frame));
    // In a long outage the clock may have wrapped as well, and then shows any time.
    const bool may_have_wrapped = needed * pace_->mean() >= static_cast<double>(layout_.time->modulus) / 2;
    if (may_have_wrapped && (passed < 0 || passed > 16)) {
        return false;
    }
    // The frames of a triggered board may come far closer together than they do on average.
    return pace_->is_steady() ? passed < 0.75 * needed : steps > far_jump && 256 * (passed + 1) < needed;
}

}  // namespace weir::format
