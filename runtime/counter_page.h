#pragma once

#include "core/channel_counters.h"
#include "core/latency.h"
#include "core/notices.h"
#include "core/outcome.h"

namespace weir {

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
    /// See Wiring::copies.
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

}  // namespace weir
