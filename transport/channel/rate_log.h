#pragma once

#include <optional>
#include <string>

#include "core/clock.h"
#include "core/counters.h"

namespace weir::transport {

/// Turns a sub-channel's counters into rates, once in each interval. It reads no clock.
class RateLog {
public:
    /// With an interval of 0 it is never due.
    RateLog(const ChannelCounters& counters, Duration interval, Instant start);

    Instant due() const { return due_; }
    /// Once it is due, the rates over the time that has really passed since the last line.
    std::optional<std::string> line(Instant time);

private:
    using Totals = std::array<std::uint64_t, 4>;

    Totals totals() const;

    const ChannelCounters& counters_;
    Duration interval_;
    Instant since_;
    Instant due_;
    Totals before_;
};

}  // namespace weir::transport
