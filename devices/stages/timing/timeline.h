#pragma once

#include "devices/stages/timing/clock_follower.h"
#include "runtime/holding/frame_order.h"

namespace weir::devices {

/// Passes a holding stage's input frames through a FrameOrder to a ClockFollower.
class Timeline {
public:
    /// `grace` is the longest that a frame waits for those before it.
    Timeline(const runtime::DeviceContext& context, runtime::HoldingHost& host, Duration grace,
             const ClockFollower::Settings& settings, ClockFollower::Receiver& receiver)
        : clocks_(context, host, settings, receiver),
          order_(context, host, {.grace = grace}, std::bind_front(&ClockFollower::add, &clocks_)) {}

    /// As HoldingStage::add(). It may call the receiver, for this frame and others.
    void add(const runtime::HeldFrame& frame, bool restored) { order_.add(frame, restored); }
    /// Passes on the frames that have waited long enough, and returns whether any had. `never` ends the run.
    bool step(Instant time) {
        const bool advanced = order_.step(time);
        return clocks_.step(time) || advanced;
    }
    /// Passes on the frames that are waiting for lower numbers, and returns whether there were any.
    bool close_gaps() { return order_.step(never); }
    /// The same for all frames that wait.
    bool drain() { return close_gaps() || clocks_.drain(); }
    Instant deadline() const { return std::max(std::min(order_.deadline(), clocks_.deadline()), Instant{}); }

    ClockFollower& clocks() { return clocks_; }
    const EpochTable& epochs() const { return clocks_.epochs(); }

    void save(Packer& state) const {
        clocks_.save(state);
        order_.save(state);
    }
    void restore(Unpacker& state) {
        clocks_.restore(state);
        order_.restore(state);
    }

private:
    ClockFollower clocks_;
    runtime::FrameOrder order_;
};

}  // namespace weir::devices
