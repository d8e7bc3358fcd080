#pragma once

#include "core/counters.h"
#include "drivers/udp/udp_socket.h"

namespace weir {

/// Counts the datagrams that the kernel drops on a socket during a run, whichever process has the socket.
class KernelDrops {
public:
    /// Values of the socket's own count, which wraps and goes on from run to run. They outlive the process.
    struct State {
        /// At the start of the run.
        std::uint32_t baseline;
        /// When the last datagram that was read had come.
        std::uint32_t followed;
        std::atomic<bool> has_baseline;
    };

    /// `state` is zeroed at the start of a run. Drops from before the run's first KernelDrops do not count.
    KernelDrops(const UdpSocket& socket, State& state, NamedCounters& counters);

    /// Brings the counters up to date.
    void count();

    /// A datagram has been read, which came when the socket's count stood at `drops`.
    void follow(std::uint32_t drops) {
        if (std::exchange(state_.followed, drops) != drops) {
            count();
        }
    }

private:
    const UdpSocket& socket_;
    State& state_;
    Counter& drops_;
    Counter& trailing_;
};

}  // namespace weir
