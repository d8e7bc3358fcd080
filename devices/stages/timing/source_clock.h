#pragma once

#include <span>

#include "devices/stages/timing/epochs.h"
#include "devices/stages/timing/time_axis.h"

namespace weir::devices {

/// Removes steps of the host's wall clock from arrival times, so that the time between two frames is what the
/// monotonic clock measured. Arrival times are unchanged until somebody sets the wall clock. Trivially
/// copyable, so that a stage can commit it.
class SteadyArrivals {
public:
    /// Whether look() must be called before steady(). Any step of the wall clock makes the arrivals jump.
    bool needs_look(WallTime arrival) const {
        return std::abs(minus(static_cast<Moment>(arrival), looked_for_)) > smallest_step / 8;
    }

    /// Compares the two clocks, which the caller has just read, for a frame that came at `arrival`.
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
        // A frame that was in flight has a time from before the step. Choose the reading that makes the frame
        // youngest without putting its arrival in the future.
        const Moment age = minus(wall_, static_cast<Moment>(arrival)) + smallest_step / 2;
        const bool before_step = last_step_ > 0 ? age >= last_step_ : age < 0;
        return before_step ? plus(time, last_step_) : time;
    }

private:
    static constexpr Moment smallest_step = span_of(250ms);

    /// The wall clock minus the monotonic clock, as of the last step.
    Moment difference_ = 0;
    /// The sum of all steps, and the last of them.
    Moment steps_ = 0;
    Moment last_step_ = 0;
    Moment wall_ = 0;
    Moment looked_for_ = 0;
};

/// The state of one source's clock, and the rules for accepting or doubting a timestamp. Trivially copyable,
/// so that a stage can commit it.
struct SourceClock {
    /// A doubtful time is decided by at most this many of the frames that follow it.
    static constexpr std::size_t witnesses = 16;
    /// If a source's time jumps within this many steps, its first time was wrong. That is not a restart.
    static constexpr std::uint8_t first_steps = 3;

    /// A frame's time relative to the clock.
    struct Step {
        TimeAxis::Reading reading;
        Moment arrival = 0;
        /// The distance from the clock's latest time, and from that time's arrival.
        Moment size = 0;
        Moment gap = 0;
    };

    /// The evidence of the following frames about a doubtful time.
    struct Votes {
        /// How many are near the doubtful time, and how many there are.
        std::size_t near = 0;
        std::size_t all = 0;
        /// How many in a row, at the end, are back at the clock's time.
        std::size_t returned = 0;
        /// The time of the last one, and whether all so far continue from the doubtful time in small steps.
        Moment last = 0;
        bool counts_on = true;

        bool refute() const { return returned >= 2; }
        bool confirm_gap() const { return returned == 0 && (near != 0 || all == 0); }
        bool confirm_jump() const { return returned == 0 && near >= 2 && 2 * near >= all; }
    };

    /// The highest accepted time, and the arrival of its frame.
    TimeAxis::Reading latest;
    Moment arrival = 0;
    /// The usual time from one frame to the next, and the furthest that recent frames were out of order.
    Moment stride = 0;
    Moment disorder = 0;
    /// Its time before the last step that was much longer than the stride.
    Moment before_leap = 0;
    /// The time at which it left the epoch `previous`.
    Moment previous_left = 0;
    Epoch epoch = no_epoch;
    Epoch previous = no_epoch;
    Epoch highest = no_epoch;
    /// Steps forward, in total and since that leap. Both saturate at `witnesses`.
    std::uint8_t steps = 0;
    std::uint8_t since_leap = witnesses;

    Step step_to(TimeAxis::Reading reading, Moment arrived) const {
        return {reading, arrived, minus(reading.moment, latest.moment), bounded(minus(arrived, arrival))};
    }

    /// Whether the step goes forward by no more than a few strides.
    bool is_usual(const Step& step) const { return step.size >= 0 && step.size <= 4 * stride; }
    /// Whether a longer step forward needs no witnesses: it is still short, or that much time has passed.
    bool is_plausible(const Step& step, Moment resolution) const;
    /// Whether the step shows that the last leap was a wrong time.
    bool undoes_leap(const Step& step) const;
    /// Whether the step, if the next frames continue from it, is a clock break and not a gap or reordering.
    bool is_jump(const Step& step, const TimeAxis& axis, const EpochTable::Entry& shared,
                 Moment resolution) const;
    /// Whether an unconfirmed time is too far off for a frame that is merely out of order.
    bool is_wild(const Step& step) const;
    /// Counts one of the frames that follow the doubtful step, in their order.
    void vote(Votes& votes, const Step& doubtful, Moment moment, bool jump) const;

    ClockBreak break_at(const Step& step, const TimeAxis& axis) const;

    /// Accepts a step forward.
    void advance(const Step& step) {
        if (step.size > 4 * stride) [[unlikely]] {
            before_leap = latest.moment;
            since_leap = 0;
            stride = bounded(stride == 0 ? step.size : 4 * stride);
        } else if (step.size != 0) {
            // The first steps may be far from the usual ones, so they are forgotten sooner.
            stride = bounded(std::max(step.size, steps < witnesses ? stride / 4 : stride - stride / 16));
            since_leap += since_leap < witnesses ? 1 : 0;
        }
        steps += steps < witnesses ? 1 : 0;
        disorder -= disorder / 1024;
        latest = step.reading;
        arrival = step.arrival;
    }

    /// Notes a frame that is out of order.
    void note_disorder(const Step& step);
    /// Continues from the step, whatever its size, in the epoch `next`.
    void set(const Step& step, Epoch next);
};

}  // namespace weir::devices
