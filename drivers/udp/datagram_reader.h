#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "core/counters.h"
#include "drivers/udp/udp_socket.h"
#include "readout/board.h"
#include "readout/read_log.h"

namespace weir::drivers {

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

/// Receives batches of datagrams straight into the pool, so that a death at any point loses none of them.
///
/// recvmmsg needs room for the largest datagram in every buffer, which would leave a slot nearly empty. So
/// each datagram gets only as much of the pool as the board has lately needed, and the rest of its room in
/// spare memory. One that spills over is put together there, and copied.
///
/// Until the intake has committed a datagram, Store says where it lies, and nothing overwrites it.
class DatagramReader {
public:
    static constexpr std::size_t largest = 64 * kib;
    static constexpr std::size_t batch = 64;

    struct Datagram {
        /// In the pool, or in Store::spare.
        Counter offset;
        WallTime arrival;
        IpAddress sender;
        std::uint32_t size;
        bool in_spare;
        readout::Piece::Kind kind;
    };

    /// What a successor needs. It is zeroed at the start of a run.
    struct State {
        /// What the kernel says of a datagram, beside its length.
        struct Envelope {
            sockaddr_in6 sender;
            alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(std::uint32_t))> control;
        };

        /// The last call of recvmmsg, which ReadLog::last() goes with.
        std::array<mmsghdr, batch> messages;
        std::array<Envelope, batch> envelopes;
        /// The unit that follows the last one in Store::datagrams.
        Counter listed;
    };

    /// The data that State refers to. The rest may be left over from an earlier run, and is never read.
    struct Store {
        /// The datagrams of the calls before the last, in a ring, by their unit.
        std::array<Datagram, 8192> datagrams;
        std::array<std::byte, batch * largest> spare;
    };

    DatagramReader(int socket, const readout::BoardContext& context, State& state, KernelDrops& drops);

    struct Read {
        std::size_t datagrams = 0;
        ByteCount bytes = 0;
    };

    /// Delivers one batch, if there is one. With the pool full it still empties the socket, so that the
    /// intake can count what is dropped. The first call also delivers what a predecessor had read and not
    /// published. Throws Error.
    Read read();

private:
    std::byte* spare(std::size_t index) { return store_.spare.data() + index * largest; }
    Datagram& listed(std::uint64_t unit) { return store_.datagrams[unit % store_.datagrams.size()]; }

    void recover();
    ByteSpan find_room();
    /// Puts the first `count` messages of `call` on the list. `room` is where they were received.
    Read list(const readout::ReadLog::Read& call, const std::byte* room, std::size_t count);
    /// Closes the gaps between listed datagrams.
    void pack(std::uint64_t first, std::size_t count);
    void learn(std::size_t longest);

    int socket_;
    readout::Intake& intake_;
    readout::ReadLog& log_;
    State& state_;
    Store& store_;
    KernelDrops& drops_;
    bool wants_senders_;
    std::array<std::array<iovec, 2>, batch> buffers_{};
    std::array<readout::Piece, batch> pieces_{};
    bool recovered_ = false;
    /// How many messages the kernel has filled since they were last made ready.
    std::size_t filled_ = batch;
    /// Where the last datagram ends.
    const std::byte* end_ = nullptr;
    /// The pool's room for each datagram.
    std::size_t stride_ = cache_line;
    std::size_t lately_longest_ = 0;
    unsigned batches_ = 0;
};

}  // namespace weir::drivers
