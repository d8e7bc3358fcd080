#include "runtime/holding/frame_order.h"

#include <algorithm>

namespace weir::runtime {

bool is_deterministic(const DeviceContext& context) {
    const Value& flag = context.configuration["deterministic"];
    return !flag.is_null() && flag.as_flag();
}

FrameOrder::FrameOrder(const DeviceContext& context, const HoldingHost& host, Settings settings,
                       Receiver receiver)
    : host_(host), settings_(settings), receiver_(std::move(receiver)) {
    // A deterministic replay keeps the order by itself, and a floor depends on timing.
    settings_.grace = is_deterministic(context) ? 0ns : settings.grace;
}

FrameOrder::Lane& FrameOrder::lane_of(const HeldFrame& frame) {
    if (frame.stream >= lanes_.size()) {
        lanes_.resize(frame.stream + 1U);
    }
    Lane& lane = lanes_[frame.stream];
    if (!lane.side) {
        lane.side = host_.stream_of(frame).side;
    }
    return lane;
}

void FrameOrder::add(const HeldFrame& frame, bool restored) {
    Lane& lane = lane_of(frame);
    lane.floor = std::max(lane.floor, frame.floor);
    if (frame.number < lane.next || lane.side == true || settings_.grace == 0ns) {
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

void FrameOrder::hand_on(Lane& lane, const HeldFrame& frame, bool again) {
    if (settings_.learns_gaps && frame.number != lane.next && lane.next != 0) {
        lane.has_gaps = frame.number > lane.next;
    }
    lane.next = std::max(lane.next, frame.number + 1);
    receiver_(frame, again);
}

Instant FrameOrder::due(const Lane& lane) const {
    const HeldFrame& first = *lane.waiting.top();
    return lane.has_gaps || first.number <= std::max(lane.next, lane.floor) ? Instant::min()
                                                                            : first.taken + settings_.grace;
}

void FrameOrder::advance(Lane& lane, Instant time) {
    while (!lane.waiting.empty() && due(lane) <= time) {
        const HeldFrame& frame = *lane.waiting.top();
        lane.waiting.pop();
        --waiting_;
        hand_on(lane, frame, false);
    }
}

bool FrameOrder::step(Instant time) {
    const std::size_t before = waiting_;
    for (std::size_t index = 0; index < lanes_.size() && waiting_ != 0; ++index) {
        advance(lanes_[index], time);
    }
    return waiting_ != before;
}

Instant FrameOrder::deadline() const {
    Instant first = never;
    for (std::size_t index = 0; index < lanes_.size() && waiting_ != 0; ++index) {
        first = lanes_[index].waiting.empty() ? first : std::min(first, due(lanes_[index]));
    }
    return std::max(first, Instant{});
}

void FrameOrder::save(Packer& state) const {
    state.put(lanes_.size());
    for (const Lane& lane : lanes_) {
        state.put(lane.next);
    }
}

void FrameOrder::restore(Unpacker& state) {
    lanes_.resize(state.get<std::size_t>());
    for (Lane& lane : lanes_) {
        lane.next = state.get<std::uint64_t>();
    }
}

}  // namespace weir::runtime
