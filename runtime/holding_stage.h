#pragma once

#include <functional>

#include "core/checkpoint.h"
#include "core/outcome.h"
#include "runtime/device.h"

namespace weir::runtime {

/// A copy of one input frame, which stays where it is until the holding stage lets it go. Its bytes follow
/// it.
struct HeldFrame {
    std::uint64_t number;
    WallTime arrival;
    /// When it was taken in, on the holding stage's clock. After a restart: when the successor started.
    Instant taken;
    // These two are the store's.
    std::uint64_t floor;
    std::uint64_t released;
    std::uint32_t size;
    /// Its place among the streams that this device has seen: below 4,095, and the same in a successor.
    std::uint16_t stream;
    std::uint16_t is_filler;
    /// The holding stage's own. A successor finds them as last written, even if that was after the last
    /// commit.
    mutable std::int64_t moment;
    mutable std::int32_t epoch;
    mutable std::uint32_t serial;

    /// Never shorter than its format's header.
    ByteView bytes() const { return {reinterpret_cast<const std::byte*>(this + 1), size}; }
};
static_assert(sizeof(HeldFrame) == 64);

/// The most streams that one device can tell apart.
inline constexpr std::size_t max_streams = 4095;

struct HeldStream {
    transport::StreamInfo info;
    std::uint64_t branch = 0;
    format::Format format;
    /// It comes on the device's second input.
    bool side = false;
};

/// What a holding stage may ask of its process. Nothing of it takes effect before the next commit.
class HoldingHost {
public:
    virtual ~HoldingHost() = default;

    virtual const HeldStream& stream_of(const HeldFrame& frame) const = 0;

    /// Gives frames that stand for the same thing the same number, which looks random; or nothing.
    using Identify = std::function<std::optional<std::uint64_t>(const HeldFrame&)>;
    /// Inside add(): the latest frame before this one that has its identity, even if it was let go. Null if
    /// there is none, or if it is too old. `identify` is always the same, and also gets frames that are too
    /// short.
    virtual const HeldFrame* earlier_like(const HeldFrame& frame, const Identify& identify) = 0;

    /// Lets a frame go. Not for ReleaseReason::passed.
    virtual void release(const HeldFrame& frame, ReleaseReason use) = 0;

    /// For Product::Kind::derived, inside step(): room for the next frame of the device's own stream, up to
    /// Product::longest bytes, which the holding stage must fill wholly before it returns. Empty when the
    /// receivers have left no room; step() is then called again later.
    virtual ByteSpan emit(std::size_t size, WallTime arrival) = 0;

    /// For Product::Kind::passed, inside step(): sends the frame on under its own key, and lets it go.
    /// Returns false, having done nothing, when there is no room.
    virtual bool pass(const HeldFrame& frame) = 0;

    // The next four serve a stage that keeps replays in step. `readout` is a place in DeviceContext::devices.

    /// The buffer is full when the kept frames, and the gaps between them, take more than this.
    virtual ByteCount capacity() const { return 0; }
    /// Inside evict(): moves the oldest frame behind all others, so that the gaps after it can be used again.
    /// Returns where the frame is now, which is its old place if a commit must come first; or null if it
    /// cannot be moved.
    virtual const HeldFrame* move_to_back(const HeldFrame& /*oldest*/) { return nullptr; }
    /// Makes a readout's frames wait in front of the holding stages on their way here, or lets them go on. It
    /// takes effect at once, and lapses unless it is said again within a second.
    virtual void hold_back(std::size_t /*readout*/, bool /*is_held*/) {}
    virtual bool has_finished(std::size_t /*readout*/) const { return true; }

    /// A count that is committed with the decisions, so that it is exact across deaths. Ask for each when the
    /// holding stage is made, always in the same order. The ledger reads the counts of hits that are named
    /// `decoded`, `cut` and `late`, and itself counts the hits that come in and go out.
    virtual std::uint64_t& counter(std::string_view name, std::string_view help) = 0;

    /// The stage cannot do what was asked. The run goes on, and ends with status 1 and this `cause`. Unlike
    /// the other calls, it takes effect at once.
    virtual void fail_run(const std::string& cause) = 0;
    /// A warning for the log and the events, which is no loss. It too takes effect at once.
    virtual void notice(std::string_view text) = 0;
};

/// A stage that holds frames and decides on several together: it joins them, or waits for a trigger.
///
/// Its process copies each input frame, once, into memory that the supervisor keeps, and completes the
/// ticket. So a holding stage pins no pool upstream and sees no resend, nor a copy from another branch.
/// Between calls, the process commits the frames that are kept, what save() writes, the counters and all that
/// was emitted, in one step. A successor gets restore(), and then add() for each frame that was still kept,
/// in the order taken.
///
/// Times are on a clock that stands still while the receivers hold the holding stage back, and while all its
/// senders are paused, held back or restarting. In a deterministic replay it is the frames' recorded time of
/// arrival.
class HoldingStage {
public:
    virtual ~HoldingStage() = default;

    /// It may release the frame at once, but emits nothing. `restored` says that a predecessor has had it,
    /// and had counted in its saved state whatever add() counts.
    virtual void add(const HeldFrame& frame, bool restored) = 0;

    /// Gets each note of a stream but the ticks, after the frames that were sent before it. A note may come
    /// twice, and a successor does not get it again, so save() must write what is still needed of it.
    virtual void add_note(const HeldStream& /*stream*/, const transport::Batch& /*note*/) {}

    /// Makes a bounded number of the decisions that are due, and returns whether it made any.
    virtual bool step(Instant time) = 0;

    /// When step() next has something to do if no frame comes.
    virtual Instant deadline() const = 0;

    /// There is no room for more input and step() has nothing to do. The work that holds `oldest` must be
    /// decided now, or by the next steps, with what is there.
    virtual void evict(const HeldFrame& oldest) = 0;

    /// No more will come. The next steps must let every frame go. A successor hears it again.
    virtual void flush() = 0;

    /// The readout or stage of a stream from another node has ended, and that node waits until its frames are
    /// written. Stop waiting for later frames of it. The last ones may still follow closely. A successor does
    /// not hear it again, and it may be said twice.
    virtual void stream_ended(const HeldStream& /*stream*/, Instant /*time*/) {}

    /// An operator's command, such as "trigger".
    virtual void command(std::string_view /*text*/, Instant /*time*/) {}

    /// What cannot be rebuilt from the kept frames. It is written at every commit, so keep it small.
    virtual void save(Packer& state) const = 0;
    virtual void restore(Unpacker& state) = 0;
};

/// The key `buffer`, which every holding stage's schema has.
Option holding_buffer_option();

}  // namespace weir::runtime
