#pragma once

#include <queue>

#include "devices/stages/timing/clock_follower.h"

namespace weir::devices {

/// Passes a holding stage's input frames to a ClockFollower, each stream in number order. A frame may
/// overtake others through a `push` worker or a resend. It then waits until they have arrived or completed
/// elsewhere. Frames of the second input never wait for that.
class Timeline {
public:
    /// `grace` is the longest that a frame waits for those before it.
    Timeline(const runtime::DeviceContext& context, runtime::HoldingHost& host, Duration grace,
             const ClockFollower::Settings& settings, ClockFollower::Receiver& receiver);

    /// As HoldingStage::add(). It may call the receiver, for this frame and others.
    void add(const runtime::HeldFrame& frame, bool restored);
    /// Passes on the frames that have waited long enough, and returns whether any had. `never` ends the run.
    bool step(Instant time);
    /// Passes on the frames that are waiting for lower numbers, and returns whether there were any.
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
