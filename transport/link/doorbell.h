#pragma once

#include <atomic>

#include "core/fd.h"

namespace weir {

// How one end of a link wakes the other without a system call while both are busy:
//
//     sleeper                     waker
//     mark itself asleep          publish the work
//     full fence                  full fence
//     look for work once more     look at the mark, and ring if it is set
//     wait on the bell
//
// The fences let at least one of the two see the other's store, so no wake-up is lost.

/// The side that sleeps.
class SleepMark {
public:
    void bind(std::atomic<std::uint32_t>& word) { word_ = &word; }

    /// The caller must look for work after this, and before it waits.
    void set() {
        sleeps_ += 2;
        word_->store(sleeps_, std::memory_order_relaxed);
        std::atomic_thread_fence(std::memory_order_seq_cst);
    }

    void clear() { word_->store(0, std::memory_order_relaxed); }

private:
    std::atomic<std::uint32_t>* word_ = nullptr;
    /// Odd, and so never 0.
    std::uint32_t sleeps_ = 1;
};

/// The side that wakes. It rings once for each of the other's sleeps.
class Doorbell {
public:
    void bind(const std::atomic<std::uint32_t>& mark, Bell bell) {
        mark_ = &mark;
        bell_ = std::move(bell);
    }

    /// Cheap, but it may miss a peer that is just falling asleep.
    void ring_if_asleep() {
        const std::uint32_t mark = mark_->load(std::memory_order_relaxed);
        if (mark != 0 && mark != rung_) {
            rung_ = mark;
            bell_.ring();
        }
    }

    /// After this the peer is sure to see all that was published before.
    void make_sure_awake() {
        std::atomic_thread_fence(std::memory_order_seq_cst);
        ring_if_asleep();
    }

    int fd() const { return bell_.fd(); }

private:
    const std::atomic<std::uint32_t>* mark_ = nullptr;
    Bell bell_{Fd()};
    std::uint32_t rung_ = 0;
};

}  // namespace weir
