#pragma once

#include "core/fd.h"

namespace weir {

/// Turns SIGINT, SIGTERM, SIGHUP and SIGCHLD into a readable descriptor. Make it before any thread starts.
class Signals {
public:
    Signals();

    int fd() const { return fd_.get(); }
    /// Reads all that has come, and returns how many signals asked for a stop.
    unsigned take_stops();

private:
    Fd fd_;
};

}  // namespace weir
