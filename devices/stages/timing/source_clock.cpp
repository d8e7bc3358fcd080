#include "devices/stages/timing/source_clock.h"

#include <utility>

namespace weir::devices {
namespace {

/// A shorter step back counts as reordering, unless it leads to the counter's zero.
constexpr Moment most_disorder = span_of(100ms);
/// A step forward is a jump if it puts a live clock this far into the future.
constexpr Moment smallest_live_jump = span_of(10s);
/// In a file, a gap and a jump look the same. Only a step of at least this size counts as a jump.
constexpr Moment smallest_blind_jump = span_of(1h);

}  // namespace

bool SourceClock::is_plausible(const Step& step, Moment resolution) const {
    const Moment first_step = stride == 0 ? span_of(1s) : 0;
    return step.size <= std::max({16 * stride, 4 * resolution, first_step}) + 2 * step.gap;
}

bool SourceClock::undoes_leap(const Step& step) const {
    const Moment beyond = minus(step.reading.moment, before_leap);
    return since_leap < witnesses && beyond > 0 && beyond < -step.size;
}

bool SourceClock::is_jump(const Step& step, const TimeAxis& axis, const EpochTable::Entry& shared,
                          Moment resolution) const {
    // How far the counter is from its zero.
    Moment count = minus(step.reading.moment, axis.offset());
    if (axis.period() != 0) {
        count %= axis.period();
        count += count < 0 ? axis.period() : 0;
    }
    const bool starts_again = count >= 0 && count < std::abs(step.size) / 8;
    if (step.size < 0) {
        return -step.size >
               std::max(4 * stride, starts_again ? std::min(resolution, most_disorder) : most_disorder);
    }
    if (step.size / 64 <= stride || minus(step.reading.moment, shared.latest) <= span_of(1s)) {
        return false;
    }
    // From the second half of its range, a counter that starts again seems to go forward through a wrap.
    if (starts_again && step.size > span_of(1s) + 2 * step.gap) {
        return true;
    }
    const Moment early = minus(minus(step.reading.moment, step.arrival), shared.lead) - step.gap / 2;
    return early > (shared.is_paced() ? smallest_live_jump : smallest_blind_jump);
}

bool SourceClock::is_wild(const Step& step) const {
    return std::abs(step.size) > std::max(span_of(1s), 64 * stride);
}

void SourceClock::vote(Votes& votes, const Step& doubtful, Moment moment, bool jump) const {
    const Moment size = std::abs(doubtful.size);
    const auto is_near = [&](Moment distance) { return distance >= -size / 8 && distance <= size / 2; };
    const Moment beyond = minus(moment, doubtful.reading.moment);
    const Moment ahead = minus(moment, latest.moment);
    ++votes.all;
    const Moment onward = minus(moment, votes.all == 1 ? doubtful.reading.moment : votes.last);
    votes.last = moment;
    // A clock that restarts after a few frames soon passes its old time, but in small steps, not a leap.
    votes.counts_on &= jump && doubtful.size < 0 && onward >= 0 && onward <= size / 4;
    if (votes.counts_on) {
        ++votes.near;
    } else if (is_near(ahead) || (doubtful.size < 0 && ahead >= 0 && ahead <= 64 * stride)) {
        ++votes.returned;
    } else {
        votes.returned = 0;
        votes.near += is_near(beyond) || (!jump && beyond >= 0) ? 1 : 0;
    }
}

ClockBreak SourceClock::break_at(const Step& step, const TimeAxis& axis) const {
    return {.from = epoch,
            .left = latest.moment,
            .entered = step.reading.moment,
            .arrival = step.arrival,
            .gap = step.gap,
            .stride = stride,
            .period = axis.period(),
            .highest = highest,
            .previous = previous,
            .previous_left = previous_left};
}

void SourceClock::note_disorder(const Step& step) {
    disorder = std::max(disorder, std::min(-step.size, most_disorder));
}

void SourceClock::set(const Step& step, Epoch next) {
    if (next != epoch) {
        previous = std::exchange(epoch, next);
        previous_left = latest.moment;
        highest = std::max(highest, next);
    }
    latest = step.reading;
    arrival = step.arrival;
    since_leap = witnesses;
}

}  // namespace weir::devices
