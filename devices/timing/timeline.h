#pragma once

#include <functional>
#include <queue>

#include "devices/timing/time_axis.h"

namespace weir {

/// Gives each input frame of a collector its moment, and hands the frames of a stream on in the order of
/// their numbers. A frame that has overtaken others, by way of a `push` worker or a resend, waits until those
/// have come or have completed elsewhere. Frames of the second input never wait.
class Timeline {
public:
    /// `again` says that a predecessor has had the frame from its timeline.
    using Receiver = std::function<void(const Kept& frame, Moment moment, bool again)>;

    struct Settings {
        /// The longest that a frame waits for those before it.
        Duration grace;
        /// Takes arrival times in place of the formats'.
        bool by_arrival = false;
    };

    /// Reads the device's key `offsets`.
    Timeline(const DeviceContext& context, const CollectorHost& host, const Settings& settings,
             Receiver receiver);

    /// As Collector::add(). It may call the receiver, for this frame and others.
    void add(const Kept& frame, bool restored);
    /// Hands on the frames that have waited for the grace, and returns whether there were any.
    bool step(Instant time);
    /// Hands on all that wait, and returns whether there were any.
    bool drain() { return step(never); }
    Instant deadline() const;

    /// Of a frame that the receiver has had, until forget().
    Moment moment_of(const Kept& frame) const { return lanes_[frame.stream].axis->moment_of(frame); }
    /// Call it for each frame that is released or passed.
    void forget(const Kept& frame) { lanes_[frame.stream].axis->let_go(frame); }

    void save(Packer& state) const;
    void restore(Unpacker& state);

private:
    struct Later {
        bool operator()(const Kept* one, const Kept* other) const { return one->number > other->number; }
    };

    struct Lane {
        /// Made for the first frame, and from `saved` if a predecessor left that.
        std::optional<TimeAxis> axis;
        std::vector<std::byte> saved;
        bool side = false;
        /// One more than the highest number handed on.
        std::uint64_t next = 0;
        std::uint64_t floor = 0;
        std::priority_queue<const Kept*, std::vector<const Kept*>, Later> waiting;
    };

    Lane& lane_of(const Kept& frame);
    Instant due(const Lane& lane) const;
    bool advance(Lane& lane, Instant time);
    void hand_on(Lane& lane, const Kept& frame, bool again);

    const Value& offsets_;
    const CollectorHost& host_;
    Settings settings_;
    Receiver receiver_;
    std::vector<Lane> lanes_;
    std::size_t waiting_ = 0;
    /// Of the last frame on the first input, and on the second.
    std::optional<Moment> latest_;
    std::optional<Moment> latest_side_;
};

/// The key `offsets`.
Option offsets_option();
/// Throws UsageError for a name that is not upstream, or a value that is no time.
void check_offsets(const Value& options, std::span<const Upstream> upstream);

}  // namespace weir
