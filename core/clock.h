#pragma once

#include <chrono>
#include <cstdint>

namespace weir {

using namespace std::chrono_literals;

using Duration = std::chrono::nanoseconds;
/// A point on the monotonic clock, which all processes of a host share.
using Instant = std::chrono::steady_clock::time_point;
/// Nanoseconds since 1970-01-01 UTC.
using WallTime = std::uint64_t;

inline constexpr Instant never = Instant::max();

inline Instant now() {
    return std::chrono::steady_clock::now();
}

inline WallTime wall_time() {
    return static_cast<WallTime>(Duration(std::chrono::system_clock::now().time_since_epoch()).count());
}

inline double to_seconds(Duration time) {
    return std::chrono::duration<double>(time).count();
}

}  // namespace weir
