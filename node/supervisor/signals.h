#pragma once

#include "core/clock.h"
#include "core/fd.h"

namespace weir::node {

/// Turns SIGINT, SIGTERM, SIGHUP and SIGCHLD into a readable descriptor. Make it before any thread starts.
class Signals {
public:
    Signals();

    int fd() const { return fd_.get(); }
    /// Reads all that has come, and returns how many signals asked for a stop. One request that arrives
    /// twice counts once.
    unsigned take_stops();

private:
    bool is_echo(int number, int sender);

    Fd fd_;
    bool hung_up_ = false;
    Instant echo_until_{};
};

}  // namespace weir::node
