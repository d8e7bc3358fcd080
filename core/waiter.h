#pragma once

#include <poll.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "core/clock.h"

namespace weir {

/// Waits for descriptors, and calls their handlers. One thread uses it.
class Waiter {
public:
    /// Keeps one descriptor watched. Destroy it before the descriptor is closed, and before the Waiter.
    class Watch {
    public:
        Watch() = default;
        Watch(Watch&& other) noexcept : waiter_(std::exchange(other.waiter_, nullptr)), id_(other.id_) {}
        Watch& operator=(Watch&& other) noexcept {
            reset();
            waiter_ = std::exchange(other.waiter_, nullptr);
            id_ = other.id_;
            return *this;
        }
        ~Watch() { reset(); }

        void reset();
        /// Changes the poll events to wait for. With 0 the descriptor is ignored, hang-ups too.
        void set_events(short events);
        explicit operator bool() const { return waiter_ != nullptr; }

    private:
        friend class Waiter;
        Watch(Waiter* waiter, std::uint64_t id) : waiter_(waiter), id_(id) {}

        Waiter* waiter_ = nullptr;
        std::uint64_t id_ = 0;
    };

    /// `handler` runs inside wait() for as long as `fd` has one of `events`, an error or a hang-up. It may
    /// add and drop watches, its own included. Without a handler, the descriptor only ends the wait.
    [[nodiscard]] Watch watch(int fd, std::function<void()> handler = {}, short events = POLLIN);

    /// Sleeps until a descriptor is ready, a signal arrives or `deadline` passes, then runs the handlers.
    /// Returns whether any descriptor was ready. With a deadline in the past it polls without sleeping.
    bool wait(Instant deadline);

private:
    struct Entry {
        std::uint64_t id;
        int fd;
        short events;
        std::function<void()> handler;
    };

    std::vector<Entry>::iterator find(std::uint64_t id);

    std::vector<Entry> entries_;
    std::vector<pollfd> polled_;
    std::vector<std::uint64_t> polled_ids_;
    std::uint64_t last_id_ = 0;
};

inline void cpu_pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

/// Decides how long an idle loop spins before it sleeps. The time grows when spinning finds work, and shrinks
/// when it does not. A busy link thus makes no system calls, while processes that share a core yield quickly.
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
