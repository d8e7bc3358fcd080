#pragma once

#include <functional>
#include <unordered_map>

#include "devices/stages/timing/clock_notices.h"
#include "devices/stages/timing/skew_watch.h"
#include "devices/stages/timing/slice_frame.h"
#include "devices/stages/timing/source_clock.h"
#include "runtime/holding_stage.h"

namespace weir::devices {

/// Follows the clock of each source, and sets HeldFrame::moment and HeldFrame::epoch on every frame. A frame
/// with a doubtful time waits for witnesses: the next frames of its source. They show whether the clock has
/// jumped or the time is wild, that is, a lone wrong value. No frame is dropped, and each source's frames
/// stay in order.
///
/// Slices and events carry the epoch that their slicer found, so they never wait.
class ClockFollower {
public:
    /// Sources are numbered from 0, and keep their numbers across a restart of the stage.
    using SourceId = std::uint32_t;

    class Receiver {
    public:
        virtual ~Receiver() = default;
        /// `again` means that the frame got its moment and epoch before the stage restarted.
        virtual void place(const runtime::HeldFrame& frame, SourceId source, bool again) = 0;
        /// From this frame on, the source's frames wait for witnesses.
        virtual void doubt(const runtime::HeldFrame& /*frame*/, SourceId /*source*/) {}
    };

    struct Settings {
        /// The longest that a frame waits for witnesses. For a slow source it is extended to three frames.
        Duration patience{};
        /// The width of a slice, or 0.
        Moment resolution = 0;
        /// Use arrival times instead of the formats' timestamps.
        bool by_arrival = false;
    };

    /// Reads the device's key `offsets`.
    ClockFollower(const runtime::DeviceContext& context, runtime::HoldingHost& host, const Settings& settings,
                  Receiver& receiver);

    /// Add each stream's frames in number order, as far as possible. The call may invoke the receiver, for
    /// this frame and others. `again` is for a frame that had been added before a restart.
    void add(const runtime::HeldFrame& frame, bool again);
    /// The same for a slice or an event, whose time and epoch are `mark`.
    void add_slice(const runtime::HeldFrame& frame, const SliceMark& mark, bool again);
    /// Decides the frames that have waited long enough, and returns whether any had. `never` ends the run.
    bool step(Instant time);
    /// Decides all waiting frames, and returns whether there were any.
    bool drain() { return decide_due(never); }
    /// Whether the frame, which has been added, waits for witnesses.
    bool is_waiting(const runtime::HeldFrame& frame);
    Instant deadline() const { return std::min(due_, skews_.deadline()); }

    const SourceClock& clock_of(SourceId source) const { return sources_[source].clock; }
    const EpochTable& epochs() const { return epochs_; }
    ClockNotices& notices() { return notices_; }
    /// The epoch whose clock is nearest to the frame's moment.
    Epoch nearest_epoch(const runtime::HeldFrame& frame);

    void save(Packer& state) const;
    void restore(Unpacker& state);

private:
    using Step = SourceClock::Step;
    static constexpr std::uint64_t no_frame = UINT64_MAX;

    struct Source {
        std::uint64_t key = 0;
        SourceClock clock;
        /// Frame numbers: the source's highest plus one, the first in its epoch, and the first that waits.
        std::uint64_t next = 0;
        std::uint64_t epoch_from = 0;
        std::uint64_t waiting_from = no_frame;
        /// The epoch that its slices state.
        Epoch stated = no_epoch;
        std::uint16_t stream = 0;
        /// Whether doubt() has been called, and no time has been accepted since.
        bool doubted = false;
    };

    /// A stream's last accepted time. It shows how often the counter of a silent source has wrapped.
    struct StreamClock {
        Moment moment = 0;
        Moment arrival = 0;
        Epoch epoch = no_epoch;
    };

    /// What follows from a stream's format.
    struct Stream {
        TimeAxis axis;
        std::span<const format::NamedField> source_fields;
        bool side = false;
        bool states_epoch = false;
        /// The source of its last frame.
        SourceId recent = 0;
    };

    Stream& stream_of(const runtime::HeldFrame& frame);
    SourceId source_of(const runtime::HeldFrame& frame, Stream& stream, Epoch stated);
    Moment arrival_of(const runtime::HeldFrame& frame);
    Step step_of(const Source& source, const runtime::HeldFrame& frame);

    void begin(SourceId id, const runtime::HeldFrame& frame);
    void add_overtaken(SourceId id, const runtime::HeldFrame& frame);
    void begin_slices(SourceId id, const runtime::HeldFrame& frame, const Step& step);

    bool place_if_clear(SourceId id, const runtime::HeldFrame& frame);
    void wait(SourceId id, const runtime::HeldFrame& frame);
    void decide(SourceId id, Instant time);
    bool decide_first(SourceId id, bool now);
    bool decide_due(Instant time);
    Instant due(SourceId id) const;

    void believe(SourceId id, const runtime::HeldFrame& frame, const Step& step);
    void correct(SourceId id, const runtime::HeldFrame& frame, const Step& step);
    void change_epoch(SourceId id, const runtime::HeldFrame& frame, Step step);
    void place_believed(SourceId id, const runtime::HeldFrame& frame);
    void place(SourceId id, const runtime::HeldFrame& frame, Moment moment, Epoch epoch);

    const runtime::DeviceContext& context_;
    const runtime::HoldingHost& host_;
    Settings settings_;
    Receiver& receiver_;
    bool deterministic_;
    ClockNotices notices_;
    EpochTable epochs_;
    SkewWatch skews_;
    SteadyArrivals arrivals_;

    std::vector<std::optional<Stream>> streams_;
    std::vector<StreamClock> stream_clocks_;
    std::vector<Source> sources_;
    std::unordered_map<std::uint64_t, SourceId> ids_;
    /// The waiting frames of each source, sorted by number. The first has the doubtful time.
    std::vector<std::vector<const runtime::HeldFrame*>> waiting_;
    /// No frame that waits is due before this.
    Instant due_ = never;
    bool noted_end_ = false;
};

}  // namespace weir::devices
