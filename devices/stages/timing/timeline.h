#pragma once

#include <queue>

#include "devices/stages/timing/clock_follower.h"

namespace weir::devices {

/// Hands the input frames of a holding stage to a ClockFollower, those of each stream in the order of their
/// numbers. A frame that has overtaken others, by way of a `push` worker or a resend, waits until those have
/// come or have completed elsewhere. Frames of the second input never wait for that.
class Timeline {
public:
    /// `grace` is the longest that a frame waits for those before it.
    Timeline(const runtime::DeviceContext& context, runtime::HoldingHost& host, Duration grace,
             const ClockFollower::Settings& settings, ClockFollower::Receiver& receiver);

    /// As HoldingStage::add(). It may call the receiver, for this frame and others.
    void add(const runtime::HeldFrame& frame, bool restored);
    /// Hands on the frames that have waited long enough, and returns whether there were any. `never` is the
    /// end of the run.
    bool step(Instant time);
    /// Hands on the frames that wait for others of lower numbers, and returns whether there were any.
    bool close_gaps() { return advance_all(never); }
    /// The same for all frames that wait.
    bool drain() { return close_gaps() || clocks_.drain(); }
    Instant deadline() const;

    ClockFollower& clocks() { return clocks_; }
    const EpochTable& epochs() const { return clocks_.epochs(); }

    void save(Packer& state) const;
    void restore(Unpacker& state);

private:
    struct Later {
        bool operator()(const runtime::HeldFrame* one, const runtime::HeldFrame* other) const {
            return one->number > other->number;
        }
    };

    struct Lane {
        std::optional<bool> side;
        /// One more than the highest number handed on.
        std::uint64_t next = 0;
        std::uint64_t floor = 0;
        std::priority_queue<const runtime::HeldFrame*, std::vector<const runtime::HeldFrame*>, Later> waiting;
    };

    Lane& lane_of(const runtime::HeldFrame& frame);
    Instant due(const Lane& lane) const;
    bool advance(Lane& lane, Instant time);
    bool advance_all(Instant time);
    void hand_on(Lane& lane, const runtime::HeldFrame& frame, bool again);

    const runtime::HoldingHost& host_;
    Duration grace_;
    ClockFollower clocks_;
    std::vector<Lane> lanes_;
    std::size_t waiting_ = 0;
};

}  // namespace weir::devices
