#pragma once

#include <algorithm>

#include "core/clock.h"
#include "core/counters.h"

namespace weir {

/// A histogram of times, which one thread writes and any process may read.
class LatencyHistogram {
public:
    /// The last bucket, which is beyond these, has no bound.
    static constexpr std::array<Duration, 14> bounds{10us, 30us,  100us, 300us, 1ms, 3ms, 10ms,
                                                     30ms, 100ms, 300ms, 1s,    3s,  10s, 30s};

    struct Reading {
        std::array<std::uint64_t, bounds.size() + 1> counts{};
        double seconds = 0;
    };

    void add(Duration time, std::uint64_t count) {
        counts_[static_cast<std::size_t>(std::ranges::lower_bound(bounds, time) - bounds.begin())].add(count);
        seconds_.store(
            seconds_.load(std::memory_order_relaxed) + to_seconds(time) * static_cast<double>(count),
            std::memory_order_relaxed);
    }

    Reading read() const {
        Reading reading{.seconds = seconds_.load(std::memory_order_relaxed)};
        std::ranges::transform(counts_, reading.counts.begin(), &Counter::get);
        return reading;
    }

private:
    std::array<Counter, bounds.size() + 1> counts_;
    std::atomic<double> seconds_{0};
};

}  // namespace weir
