#include "drivers/sim/pacer.h"

#include <algorithm>

namespace weir::drivers::sim {

Pace Pace::parse(const Value& rate) {
    if (rate.is_null() || rate.as_text() == "max") {
        return {};
    }
    if (rate.as_text() == "recorded") {
        return {.kind = Kind::recorded};
    }
    const Rate given = rate.as_rate();
    if (!(given.per_second > 0)) {
        rate.fail("'rate' must be more than 0; write 'max' for no limit");
    }
    return {given.of == Rate::Of::frames ? Kind::frames : Kind::bytes, given.per_second};
}

Instant Pacer::schedule(std::size_t frames, ByteCount bytes, WallTime arrival) {
    constexpr WallTime second = 1'000'000'000;
    double nanoseconds = 0;
    if (pace_.kind == Pace::Kind::recorded) {
        // Times a little out of order are due at once. A long way back, the clock was set.
        if (arrival != 0 && (latest_ == 0 || arrival + second < latest_)) {
            latest_ = arrival;
        }
        passed_ += std::max(arrival, latest_) - latest_;
        latest_ = std::max(arrival, latest_);
        nanoseconds = static_cast<double>(passed_);
    } else if (pace_.kind != Pace::Kind::max) {
        nanoseconds = static_cast<double>(passed_) / pace_.per_second * second;
        passed_ += pace_.kind == Pace::Kind::frames ? frames : bytes;
    }
    constexpr double century = 3e18;
    return origin_ + Duration(static_cast<Duration::rep>(std::min(nanoseconds, century)));
}

}  // namespace weir::drivers::sim
