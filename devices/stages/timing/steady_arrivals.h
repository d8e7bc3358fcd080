#pragma once

#include "devices/stages/timing/time_axis.h"

namespace weir {

/// Takes the steps of the host's wall clock out of arrival times, so that the time between two frames is
/// what the monotonic clock measured. Until somebody sets the wall clock, arrival times stay as they are.
/// Trivially copyable, so that a stage can commit it.
class SteadyArrivals {
public:
    /// Whether look() must be called before steady(). Any step of the wall clock makes the arrivals jump.
    bool needs_look(WallTime arrival) const {
        return std::abs(minus(static_cast<Moment>(arrival), looked_for_)) > smallest_step / 8;
    }

    /// Compares the two clocks, which the caller has just read, on behalf of a frame that came at `arrival`.
    void look(WallTime arrival, WallTime wall, Instant monotonic) {
        const Moment difference = minus(static_cast<Moment>(wall), span_of(monotonic.time_since_epoch()));
        if (const Moment step = minus(difference, difference_);
            wall_ == 0 || std::abs(step) > smallest_step) {
            last_step_ = wall_ == 0 ? 0 : step;
            steps_ = plus(steps_, last_step_);
            difference_ = difference;
        }
        wall_ = static_cast<Moment>(wall);
        looked_for_ = static_cast<Moment>(arrival);
    }

    Moment steady(WallTime arrival) const {
        const Moment time = minus(static_cast<Moment>(arrival), steps_);
        if (last_step_ == 0) [[likely]] {
            return time;
        }
        // A frame that was on its way has a time from before the step. Of the two readings, the right one
        // makes the frame younger, but does not put its arrival into the future.
        const Moment age = minus(wall_, static_cast<Moment>(arrival)) + smallest_step / 2;
        const bool before_step = last_step_ > 0 ? age >= last_step_ : age < 0;
        return before_step ? plus(time, last_step_) : time;
    }

private:
    static constexpr Moment smallest_step = span_of(250ms);

    /// The wall clock less the monotonic one, as of the last step.
    Moment difference_ = 0;
    /// The sum of all steps, and the last of them.
    Moment steps_ = 0;
    Moment last_step_ = 0;
    Moment wall_ = 0;
    Moment looked_for_ = 0;
};

}  // namespace weir
