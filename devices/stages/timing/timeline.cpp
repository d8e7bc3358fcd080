#include "devices/stages/timing/timeline.h"

#include <algorithm>

namespace weir::devices {

Timeline::Timeline(const runtime::DeviceContext& context, runtime::HoldingHost& host, Duration grace,
                   const ClockFollower::Settings& settings, ClockFollower::Receiver& receiver)
    : host_(host),
      // A deterministic replay keeps the order by itself, and a floor depends on timing.
      grace_(is_deterministic(context) ? 0ns : grace),
      clocks_(context, host, settings, receiver) {}

Timeline::Lane& Timeline::lane_of(const runtime::HeldFrame& frame) {
    if (frame.stream >= lanes_.size()) {
        lanes_.resize(frame.stream + 1U);
    }
    Lane& lane = lanes_[frame.stream];
    if (!lane.side) {
        lane.side = host_.stream_of(frame).side;
    }
    return lane;
}

void Timeline::add(const runtime::HeldFrame& frame, bool restored) {
    Lane& lane = lane_of(frame);
    lane.floor = std::max(lane.floor, frame.floor);
    if (frame.number < lane.next || lane.side == true || grace_ == 0ns) {
        hand_on(lane, frame, restored);
    } else if (!restored && lane.waiting.empty() && frame.number <= std::max(lane.next, lane.floor)) {
        hand_on(lane, frame, false);
    } else {
        lane.waiting.push(&frame);
        ++waiting_;
        // While frames are being restored, `next` must keep its value from before the restart.
        if (!restored) {
            advance(lane, Instant::min());
        }
    }
}

void Timeline::hand_on(Lane& lane, const runtime::HeldFrame& frame, bool again) {
    lane.next = std::max(lane.next, frame.number + 1);
    clocks_.add(frame, again);
}

Instant Timeline::due(const Lane& lane) const {
    const runtime::HeldFrame& first = *lane.waiting.top();
    return first.number <= std::max(lane.next, lane.floor) ? Instant::min() : first.taken + grace_;
}

bool Timeline::advance(Lane& lane, Instant time) {
    const std::size_t before = waiting_;
    while (!lane.waiting.empty() && due(lane) <= time) {
        const runtime::HeldFrame& frame = *lane.waiting.top();
        lane.waiting.pop();
        --waiting_;
        hand_on(lane, frame, false);
    }
    return waiting_ != before;
}

bool Timeline::advance_all(Instant time) {
    bool any = false;
    for (std::size_t index = 0; index < lanes_.size() && waiting_ != 0; ++index) {
        any |= advance(lanes_[index], time);
    }
    return any;
}

bool Timeline::step(Instant time) {
    const bool advanced = advance_all(time);
    return clocks_.step(time) || advanced;
}

Instant Timeline::deadline() const {
    Instant first = clocks_.deadline();
    for (std::size_t index = 0; index < lanes_.size() && waiting_ != 0; ++index) {
        first = lanes_[index].waiting.empty() ? first : std::min(first, due(lanes_[index]));
    }
    return std::max(first, Instant{});
}

void Timeline::save(Packer& state) const {
    clocks_.save(state);
    state.put(lanes_.size());
    for (const Lane& lane : lanes_) {
        state.put(lane.next);
    }
}

void Timeline::restore(Unpacker& state) {
    clocks_.restore(state);
    lanes_.resize(state.get<std::size_t>());
    for (Lane& lane : lanes_) {
        lane.next = state.get<std::uint64_t>();
    }
}

}  // namespace weir::devices
