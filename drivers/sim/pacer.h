#pragma once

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
    Instant schedule(std::size_t frames, ByteCount bytes, WallTime arrival);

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
