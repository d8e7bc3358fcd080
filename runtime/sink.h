#pragma once

#include <memory>
#include <string>

#include "core/outcome.h"
#include "recording/position_store.h"
#include "runtime/device.h"
#include "transport/link/link_layout.h"

namespace weir::runtime {

/// Takes frames out of the node. A sink writes frames and says when they are safe, which means that the death
/// of its process can no longer lose them. The runtime does the rest: it drops resent frames, remembers the
/// keys of the safe ones, and only then tells the sender. If the process dies, its successor gets every frame
/// that was not safe.
///
/// A simple sink overrides write(), and flush() if it buffers. A sink whose frames become safe later, in the
/// background, also overrides pending() and poll(). No call may block for long, because the supervisor kills
/// a device whose heartbeat stops. A call that throws ends the process, and the supervisor starts another.
class Sink {
public:
    struct Traits {
        /// The longest that a written frame waits for flush(). With 0, flush() follows each burst of batches.
        Duration flush_period{};
        /// write() also gets the notes of the streams. In pending(), a note counts as one frame.
        bool takes_notes = false;
        /// The sink passes batches on to a receiver that drops resends itself. So write() gets every batch
        /// whole, notes too, and the sink calls SinkHost::mark_safe() for each, in any order.
        bool forwards_batches = false;
        /// Optional counters for the runtime to keep: of the resent frames that it has dropped, and of the
        /// distinct frames that are safe.
        Counter* duplicates = nullptr;
        Counter* held = nullptr;
    };

    virtual ~Sink() = default;

    /// Asked once, before the first write().
    virtual Traits traits() const { return {}; }

    /// Gets frames that this device has not had before. Their memory is valid only during the call. A packed
    /// batch cannot be taken apart, so it comes whole if any of its frames is new.
    virtual void write(const transport::Batch& batch) = 0;

    /// Makes all written frames safe, except for those that pending() counts.
    virtual void flush() {}

    /// How many of the most recently written frames are not yet safe.
    virtual std::uint64_t pending() const { return 0; }

    /// Whether the sink has room for another batch. One batch may take several calls of write().
    virtual bool ready() const { return true; }

    /// Does background work, and returns whether there was any. With `hurry`, a sender is waiting, so the
    /// sink should not hold frames back to make a larger write.
    virtual bool poll(Instant /*time*/, bool /*hurry*/) { return false; }

    /// When poll() is next due if no frame arrives and no watched descriptor is ready. Asked before a sleep.
    virtual Instant deadline() { return never; }

    /// Protects all safe frames from a power cut too. It is called between polls, with the same time of the
    /// request, until it returns true.
    virtual bool sync(Instant /*requested*/) { return true; }

    /// No more frames will come, and all have been flushed. It is called between polls until it returns true.
    virtual bool finish() { return true; }

    /// Gets each assessment of the run as it changes, if the device's type asks for them.
    virtual void take_assessment(const RunAssessment& /*assessment*/) {}
};

/// What a sink may ask of its process, from the thread that calls the sink. A simple sink needs none of it.
class SinkHost {
public:
    struct State {
        bool started = false;
        bool stopping = false;
        /// The supervisor has died.
        bool orphaned = false;
        transport::LinkState senders;
    };

    virtual ~SinkHost() = default;

    virtual State state() const = 0;

    /// Something is lost that the ledger cannot see. The run goes on, and ends with status 1 and this cause.
    virtual void fail_run(const std::string& cause) = 0;

    /// A file is finished, and the supervisor may run `on_close`. Saying so twice does no harm.
    virtual void file_closed(const std::string& path) = 0;

    /// Asks for the run's last assessment, and returns whether Sink::take_assessment() has had it.
    virtual bool await_last_assessment() = 0;

    /// Counts pending frames as Fate::queue_full or Fate::no_subscriber instead of as delivered. `first`
    /// counts from the first frame that this sink was given.
    virtual void mark_dropped(std::uint64_t first, std::uint64_t count, Fate fate) = 0;

    // For a sink with Traits::forwards_batches.

    /// Call it inside write(). The batch's frames then stay readable until mark_safe(), even if their sender
    /// dies, for as long as the sink keeps the result.
    virtual std::shared_ptr<const transport::StreamInfo> pin_batch() = 0;
    /// `batch` is the number of calls of write() that came before the batch's own.
    virtual void mark_safe(std::uint64_t batch) = 0;
    /// The receivers may hold safe frames only in memory. `oldest` is when they took the oldest such frame,
    /// or `never`. `lost` says that some have been lost since the last call. Call it before mark_safe().
    virtual void show_unwritten(Instant oldest, bool lost) = 0;

    // For a sink that can undo what it wrote after its last commit, and so stores no frame twice.

    /// Call it in the sink's constructor. The runtime then commits the keys only when the sink commits its
    /// position there, which the sink must do before pending() falls.
    virtual recording::PositionStore& position_store() = 0;
    /// Whether a sender has other receivers that can take this one's share, as behind `push`.
    virtual bool has_stand_in() const = 0;
    /// If has_stand_in(): the pending frames that no commit has covered will never be safe here.
    /// Their senders give them to other receivers, and for a while send no frames to this one.
    virtual void give_back() = 0;
};

/// For DeviceType::make_sink. The constructor of `S` takes the context, and the host too if it needs that.
template <class S>
std::unique_ptr<Sink> make_sink(const DeviceContext& context, SinkHost& host) {
    if constexpr (std::is_constructible_v<S, const DeviceContext&, SinkHost&>) {
        return std::make_unique<S>(context, host);
    } else {
        return std::make_unique<S>(context);
    }
}

}  // namespace weir::runtime
