#pragma once

#include "core/waiter.h"
#include "node/supervisor/signals.h"

namespace weir::emit {

/// Waits, but never past a signal to stop or a time limit.
class Patience {
public:
    Patience()
        : watch_(waiter_.watch(signals_.fd(),
                               [this] { signalled_ = signals_.take_stops() != 0 || signalled_; })) {}

    void stop_at(Instant limit) { limit_ = limit; }
    bool stopped() const { return signalled_ || now() >= limit_; }
    Waiter& waiter() { return waiter_; }

    /// With a deadline in the past, it only looks for signals.
    void sleep_until(Instant deadline) { waiter_.wait(std::min(deadline, limit_)); }

    /// Returns when `fd` may have one of `events`; false once stopped.
    bool wait_for(int fd, short events) {
        if (!stopped()) {
            const Waiter::Watch watch = waiter_.watch(fd, {}, events);
            sleep_until(never);
        }
        return !stopped();
    }

private:
    Signals signals_;
    Waiter waiter_;
    Waiter::Watch watch_;
    bool signalled_ = false;
    Instant limit_ = never;
};

}  // namespace weir::emit
