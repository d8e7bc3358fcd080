#pragma once

#include "core/waiter.h"

namespace weir {

/// Ends a readout's sleep when a board's descriptor is ready, once for each arm(). A plain watch would keep
/// the readout spinning while the board has data and the pool has no room for it.
class BoardWatch {
public:
    /// It must go before the descriptor closes.
    BoardWatch(Waiter& waiter, int fd)
        : watch_(waiter.watch(
              fd, [this] { watch_.set_events(0); }, 0)) {}
    BoardWatch(const BoardWatch&) = delete;
    BoardWatch& operator=(const BoardWatch&) = delete;

    /// Call it before poll() returns `idle`.
    void arm(short events = POLLIN) { watch_.set_events(events); }

private:
    Waiter::Watch watch_;
};

}  // namespace weir
