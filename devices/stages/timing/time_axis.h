#pragma once

#include "core/clock.h"
#include "format/format.h"
#include "runtime/holding_stage.h"

namespace weir::devices {

/// A point on a time axis, or the distance between two points, in nanoseconds.
using Moment = std::int64_t;

/// Moments are taken modulo 2^63, into the 146 years either side of 0. So adding a window or an offset to
/// one never overflows.
inline constexpr Moment moment_limit = Moment{1} << 62U;
/// The most that a configuration key may add to a moment.
inline constexpr Duration longest_span = 24h * 365 * 100;

/// The sum and the difference of two moments, modulo 2^63.
constexpr Moment plus(Moment moment, Moment span) {
    return static_cast<Moment>((static_cast<std::uint64_t>(moment) + static_cast<std::uint64_t>(span)) * 2) /
           2;
}
constexpr Moment minus(Moment moment, Moment span) {
    return static_cast<Moment>((static_cast<std::uint64_t>(moment) - static_cast<std::uint64_t>(span)) * 2) /
           2;
}

constexpr Moment span_of(Duration time) {
    return time.count();
}

/// Limits a span to between 0 and about a year, so that small multiples of it cannot overflow.
constexpr Moment bounded(Moment span) {
    return std::clamp<Moment>(span, 0, moment_limit / 128);
}

/// Turns the timestamps of one stream into moments. The caller keeps count of the counter's wraps.
class TimeAxis {
public:
    struct Reading {
        Moment moment = 0;
        std::int64_t wraps = 0;
    };

    /// Without a `stamp`, a frame's time is its arrival.
    TimeAxis(const format::Timestamp* stamp, Duration offset);

    /// The frame's time if the counter has wrapped `wraps` times.
    Moment read(ByteView frame, Moment arrival, std::int64_t wraps) const;
    /// The frame's time in the wrap that puts it nearest to `near`. It is quickest if `guess` is that wrap.
    Reading nearest(ByteView frame, Moment arrival, Moment near, std::int64_t guess) const;

    /// The time from one wrap to the next, or 0 if the counter outlasts the axis.
    Moment period() const { return period_; }
    /// The offset added to each time. It is the moment at which the counter shows 0 in wrap 0.
    Moment offset() const { return offset_; }

private:
    using Wide = __int128;

    Moment nanoseconds(Wide ticks) const;

    std::optional<format::Compound> counter_;
    Moment offset_;
    /// A tick is numerator_ / denominator_ nanoseconds.
    std::int64_t numerator_ = 1;
    std::int64_t denominator_ = 1;
    /// In ticks, and 0 if period_ is.
    Wide modulus_ = 0;
    Moment period_ = 0;
    double exact_period_ = 0;
};

/// The key `offsets`.
Option offsets_option();

/// Throws UsageError for a value that is not a time, or a name that is not upstream. With a link from other
/// nodes any name is accepted, since their readouts are unknown until they send.
void check_offsets(const Value& options, std::span<const runtime::Upstream> upstream);

/// What `offsets` adds to the times of this stream.
Duration offset_of(const runtime::DeviceContext& context, const runtime::HeldStream& stream);

}  // namespace weir::devices
