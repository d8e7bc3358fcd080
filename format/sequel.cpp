#include "format/counter_judge.h"

namespace weir::format {
namespace {

/// This many followers confirm a short jump. A long jump, where an error costs more, uses the full lookahead.
constexpr std::size_t enough_followers = 4;
constexpr Steps short_jump = CounterState::lookahead;
constexpr std::size_t enough_others = 3;
/// The cost of a step that is out of the question.
constexpr Steps impossible = Steps{1} << 100U;

/// How unlikely a jump of `steps` is. Loss is more common than reordering.
Steps cost_of(Steps steps) {
    return steps >= 0 ? steps : 1 - 2 * steps;
}

class SequelReader {
public:
    SequelReader(const Sequence& rule, const CounterRuler& ruler, const CounterState& state, Steps steps)
        : rule_(rule),
          ruler_(ruler),
          state_(state),
          doubtful_(state.waiting[0]),
          steps_(steps),
          may_be_late_(steps < 0 &&
                       (ruler.is_hole(steps) || CounterRuler::position_behind(state.current, steps) == 0)),
          old_(state.current.next),
          new_(ruler.after(doubtful_)) {}

    Sequel read() {
        for (std::size_t index = 1; index < state_.waiting.size() && !sequel_.is_clear; ++index) {
            take(index);
            sequel_.is_clear = is_clear();
        }
        const std::int64_t later = ruler_.periods(old_, doubtful_);
        const bool is_out_of_reach = later > 0 || (later < 0 && !fits_its_period());
        sequel_.left_to_reach = is_out_of_reach ? impossible : ruler_.steps(old_, doubtful_);
        return sequel_;
    }

private:
    void take(std::size_t index) {
        const Sighting& frame = state_.waiting[index];
        const Steps from_next = ruler_.steps(frame);
        const Steps from_new = ruler_.steps(new_, frame);
        if ((ruler_.is_repeat(frame, from_next) || ruler_.is_hole(from_next)) && from_new != 0) {
            // It says nothing about either count.
            return;
        }
        const Steps from_old = sequel_.returns == 0 ? from_next : ruler_.steps(old_, frame);
        const Steps old_cost =
            from_next >= 0 && !is_past_doubtful(frame, from_next) && may_return(from_old, from_new)
                ? cost_of(from_old)
                : impossible;
        const Steps new_cost = cost_of_following(frame, from_next, from_new);
        const Steps other_cost = sequel_.others != 0 ? cost_of(ruler_.steps(other_, frame)) : impossible;
        const Steps least = std::min(old_cost, new_cost);
        // A frame near the start of a later second is a follower, however many seconds were skipped.
        const bool starts_period =
            frame.period != new_.period && new_cost != impossible && frame.value / rule_.step <= far_jump;
        if (other_cost < least || (least > far_jump && !starts_period)) {
            sequel_.others = other_cost <= short_jump ? sequel_.others + 1 : 1;
            sequel_.other_steps = from_next;
            other_ = ruler_.after(frame);
        } else if (new_cost < old_cost || (new_cost == old_cost && (steps_ >= 0 || new_cost == 0))) {
            follow(frame, from_next);
        } else {
            take_return(index, from_next, from_old);
        }
    }

    bool is_past_doubtful(const Sighting& frame, Steps from_next) const {
        if (steps_ < 0) {
            return false;
        }
        if (frame.period == doubtful_.period) {
            return from_next > steps_;
        }
        return doubtful_.period == state_.current.next.period
                   ? fits_its_period()
                   : ruler_.periods(ruler_.after(doubtful_), frame) > 0;
    }

    /// Whether the current period may well reach as far as the doubtful frame, which lies ahead in it.
    bool fits_its_period() const {
        return state_.second.is_known() ? !ruler_.is_past_second(doubtful_) : steps_ <= 2 * short_jump;
    }

    bool may_return(Steps from_old, Steps from_new) const {
        if (sequel_.returns != 0) {
            return true;
        }
        // A narrow counter soon comes round to the old count anyway.
        if (rule_.narrow && from_new >= 0 && !may_be_late_) {
            return sequel_.followers == 0 && from_old <= 1;
        }
        // A new acquisition reaches the old count too. But garbled frames replace exactly one number each.
        if (steps_ < 0 && (!may_be_late_ || steps_ < -far_jump) && sequel_.followers >= 2) {
            return from_old == sequel_.followers + 1 || (from_old == 0 && steps_ < -far_jump);
        }
        return true;
    }

    Steps cost_of_following(const Sighting& frame, Steps from_next, Steps from_new) const {
        constexpr Steps close = 8;
        const bool is_restart = steps_ >= 0 && from_next < 0 && from_new < 0;
        // A jump to the very end of a period, or past it, is not confirmed by the start of the next.
        const bool ends_period_alone = frame.period != new_.period && sequel_.followers == 0 &&
                                       doubtful_.period == state_.current.next.period &&
                                       (steps_ < 0 || !fits_its_period());
        const bool is_too_far = sequel_.returns != 0 && cost_of(from_new) > close;
        return is_restart || ends_period_alone || is_too_far ? impossible : cost_of(from_new);
    }

    void follow(const Sighting& frame, Steps from_next) {
        sequel_.others = 0;
        sequel_.last_returns = 0;
        const bool is_close = frame.value == new_.value;
        new_ = ruler_.after(frame);
        if (sequel_.returns != 0) {
            sequel_.is_mixed = true;
            return;
        }
        ++sequel_.followers;
        sequel_.close_followers += is_close ? 1 : 0;
        const bool clashes = frame.period == doubtful_.period &&
                             CounterRuler::position_behind(state_.current, from_next) != 0 &&
                             !ruler_.is_hole(from_next) && !ruler_.is_repeat(frame, from_next) &&
                             !ruler_.is_end_of_period(frame);
        sequel_.clashing += clashes ? 1 : 0;
    }

    void take_return(std::size_t index, Steps from_next, Steps from_old) {
        const Sighting& frame = state_.waiting[index];
        sequel_.others = 0;
        ++sequel_.last_returns;
        sequel_.first_return = sequel_.returns++ == 0 ? from_next : sequel_.first_return;
        if (sequel_.lowest_at == 0 || from_next < sequel_.lowest_return) {
            sequel_.lowest_return = from_next;
            sequel_.lowest_at = index;
        }
        sequel_.has_twin = frame.value == doubtful_.value && frame.period == doubtful_.period;
        sequel_.descents += from_old < 0 ? 1 : 0;
        old_ = ruler_.after(frame);
    }

    bool is_clear() const {
        if (sequel_.has_twin || (sequel_.others >= enough_others && !sequel_.is_mixed)) {
            return true;
        }
        if (sequel_.returns != 0) {
            return steps_ < 0 ? sequel_.returns >= 2
                              : steps_ <= far_jump && sequel_.is_mixed && sequel_.has_expected();
        }
        const bool is_short = rule_.narrow || (steps_ >= 0 && steps_ <= short_jump);
        // At the start of a stream the followers must also show the pace.
        const std::size_t enough = ruler_.lacks_pace() ? FramePace::least_steady + 2 : enough_followers;
        return (is_short && !may_be_late_ && sequel_.followers >= enough) ||
               (may_be_late_ && sequel_.clashes() && sequel_.followers >= enough_followers);
    }

    const Sequence& rule_;
    const CounterRuler& ruler_;
    const CounterState& state_;
    const Sighting& doubtful_;
    Steps steps_;
    /// Whether the doubtful frame's number is behind, and has not come yet.
    bool may_be_late_;
    /// Where each of the three counts has got to.
    CounterCursor old_;
    CounterCursor new_;
    CounterCursor other_;
    Sequel sequel_;
};

}  // namespace

Sequel read_sequel(const Sequence& rule, const CounterRuler& ruler, const CounterState& state, Steps steps) {
    return SequelReader(rule, ruler, state, steps).read();
}

}  // namespace weir::format
