#pragma once

#include <string>

#include "core/counters.h"
#include "core/message_socket.h"
#include "core/outcome.h"

namespace weir::runtime {

/// A message between the supervisor and one of its devices.
struct Control {
    enum class Kind : std::uint32_t {
        // To the device.

        /// Tells a new process to take its memory before the run. `text` is its placement, and the message
        /// carries its buffer.
        prepare,
        /// Begins a run. Carries the launch order, the counter page, the kept memory, the write marks, the
        /// buffer, and a readout's earlier pools.
        launch,
        /// Carries the socket of connection `number` on `edge`.
        connect,
        start,
        /// A readout may also send it to the supervisor, to end the run.
        stop,
        /// The device at the other end of `edge` has finished, or has failed for good.
        ended,
        /// An operator's command, in `text`.
        command,
        /// `text` is a RunAssessment, and `number` is 1 for the last that the device will get. A downlink
        /// sends it to the supervisor, with what a sender has said.
        assessment,

        // To the supervisor.

        /// It can take connections.
        ready,
        /// Carries a readout's pool, of generation `number`, to keep for its successors.
        keep_pool,
        drop_pool,
        /// `text` is the path.
        file_closed,
        /// The peer on connection `number` broke the protocol, as `text` says.
        fault,
        /// The run goes on, but has failed, as `text` says.
        run_error,
        /// All that it sent has completed and it sends no more, so its receivers may end before it does.
        sent_all,
        /// It has done its work, and asks for the last assessment.
        await_assessment,
        /// Carries a descriptor of the board's, to keep for later processes and runs.
        keep_board,
        /// Carries the connection to the board, to keep for later processes. Without one it lets that go.
        keep_connection,
        /// It has finished with this run, holds nothing of it, and waits for the next `launch`.
        finished,
    };

    Kind kind = Kind::start;
    std::uint32_t edge = 0;
    std::uint64_t number = 0;
    std::string text;
    std::vector<Fd> fds;
};

inline constexpr std::string_view pause_command = "pause";
inline constexpr std::string_view resume_command = "resume";
/// Between these two a downlink stays, though all the senders that it has heard from have ended.
inline constexpr std::string_view hold_command = "hold";
inline constexpr std::string_view release_command = "release";

[[nodiscard]] MessageSocket::Result send_control(const MessageSocket& socket, const Control& message);
[[nodiscard]] MessageSocket::Result receive_control(const MessageSocket& socket, Control& message);

/// What a device shows of itself. The device is its one writer. The supervisor owns it and only reads, so the
/// counts outlive the process and the data path never waits for a reader.
struct CounterPage {
    /// Rises for as long as the device's loop turns.
    Counter heartbeat;
    /// Rises when frames complete, which makes up for earlier restarts.
    Counter progress;
    Counter draining;
    /// At the end of a branch: the distinct frames that it holds.
    Counter held;
    Counter free_slots;

    /// The frames that a stage is looking at, to blame if it crashes or hangs. None when `busy_count` is 0.
    Counter busy_stream;
    Counter busy_first;
    Counter busy_count;

    SharedText trouble;
    std::array<SocketCounters, max_sockets> in_sockets;
    std::array<SocketCounters, max_sockets> out_sockets;
    NamedCounters counters;
    /// See LinkContext::copies.
    std::array<Counter, max_edges * tallied_fates> copies;
    ChannelTable channels;
    /// 1 while a readout takes no frames, as it was told.
    Counter paused;
    /// From the publishing of each frame to its completion.
    LatencyHistogram latency;
    Notices notices;
};
static_assert(offsetof(CounterPage, trouble) == 64 && offsetof(CounterPage, in_sockets) == 1088);

/// The size of DeviceContext::memory, and of a readout's journal.
inline constexpr ByteCount kept_memory_size = 336 * mib;

}  // namespace weir::runtime
