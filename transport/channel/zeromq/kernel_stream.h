#pragma once

#include <sys/types.h>

#include <optional>

#include "core/clock.h"

namespace weir::zeromq {

/// The kernel's socket under one of libzmq's connections. libzmq owns the descriptor and may close it at any
/// time, so its inode tells it from a later one of the same number.
class KernelStream {
public:
    KernelStream() = default;
    explicit KernelStream(int descriptor);

    int descriptor() const { return descriptor_; }
    bool is_open() const;
    /// The time since bytes last came, even in the middle of a message. Only TCP knows it.
    std::optional<Duration> quiet_for() const;
    /// Whether the peer's host has answered nothing for that long, though TCP has asked it again and again. A
    /// peer that merely does not read still answers.
    bool is_unanswered_for(Duration time) const;
    /// Makes libzmq close the connection and let go of its queue, for which a ROUTER has no call.
    void shut_down() const;

private:
    int descriptor_ = -1;
    ino_t inode_ = 0;
};

}  // namespace weir::zeromq
