#pragma once

#include <algorithm>

#include "core/options/value.h"

namespace weir::drivers::sim {

/// The `rate` key.
struct Pace {
    enum class Kind { max, recorded, frames, bytes };

    /// Throws UsageError with the place.
    static Pace parse(const Value& rate);

    Kind kind = Kind::max;
    double per_second = 0;
};

inline Pace Pace::parse(const Value& rate) {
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

/// Says when data is due. Every time counts from one origin, so lateness never adds up: a board that was held
/// back catches up.
class Pacer {
public:
    explicit Pacer(Pace pace) : pace_(pace) {}

    /// Makes the first data due at `origin`.
    void start(Instant origin) { origin_ = origin; }
    /// Makes all that is yet to be scheduled due later.
    void delay(Duration time) { origin_ += time; }

    /// When the next data is due. `arrival` is its recorded time, or 0.
    Instant schedule(std::size_t frames, ByteCount bytes, WallTime arrival) {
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

    /// The recorded times from here on are another file's: its first data is due at once.
    void forget_arrivals() { latest_ = 0; }

private:
    Pace pace_;
    Instant origin_;
    /// Frames, bytes or recorded nanoseconds since the origin.
    std::uint64_t passed_ = 0;
    WallTime latest_ = 0;
};

}  // namespace weir::drivers::sim
