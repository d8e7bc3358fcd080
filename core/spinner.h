#pragma once

#include <algorithm>

#include "core/clock.h"

namespace weir {

inline void cpu_pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

/// Decides how long a loop without work spins before it sleeps. Spins grow while they end in work and shrink
/// while they do not, so a busy link makes no system call, and processes that share a core give it up at
/// once.
class Spinner {
public:
    void found_work() {
        if (idle_since_ != never) {
            budget_ = std::min(budget_ * 2, longest);
            idle_since_ = never;
        }
    }

    /// Call it after a round without work. Pauses and returns true, or returns false when it is time to
    /// sleep.
    bool spin(Instant time) {
        if (idle_since_ == never) {
            idle_since_ = time;
        }
        if (time - idle_since_ < budget_) {
            for (int i = 0; i < 4; ++i) {
                cpu_pause();
            }
            return true;
        }
        // Now and then try a long spin again: the peer may have got a core of its own.
        budget_ = ++sleeps_ % 64 == 0 ? longest : std::max(budget_ / 2, shortest);
        idle_since_ = never;
        return false;
    }

private:
    static constexpr Duration shortest = 1us;
    static constexpr Duration longest = 50us;

    Duration budget_ = longest;
    Instant idle_since_ = never;
    unsigned sleeps_ = 0;
};

}  // namespace weir
