#include "devices/stages/tables/sort_replays.h"

#include <algorithm>

namespace weir::devices {
namespace {

/// A readout's last frames may still be on their way for this long after it has finished.
constexpr Duration replay_linger = 500ms;

bool replays_files(const runtime::ConfiguredDevice& device) {
    if (device.type->name != "readout") {
        return false;
    }
    const Value& driver = (*device.options)["driver"];
    return !driver.is_scalar() && driver.has("replay") && !driver["replay"].items().empty();
}

/// The time of the last hit that a frame came with, or SortStamp{} if none with a known place is left.
SortStamp last_stamp_of(const HeldRows& rows) {
    SortStamp last;
    for (const HeldPart& part : rows.parts) {
        if (part.size() != 0) {
            last = std::max(last, part.estimate(part.own_most).value_or(SortStamp{}));
        }
    }
    return last;
}

}  // namespace

SortReplays::SortReplays(const runtime::DeviceContext& context, const SortPlan& plan,
                         runtime::HoldingHost& host, const std::deque<HeldRows>& frames, Duration timeout)
    : host_(host), frames_(frames), timeout_(timeout) {
    for (const std::string& name : plan.output.readouts) {
        const auto device = std::ranges::find(context.devices, name, &runtime::ConfiguredDevice::name);
        if (device != context.devices.end() && replays_files(*device)) {
            replays_.push_back({.device = static_cast<std::size_t>(device - context.devices.begin())});
        }
    }
    if (replays_.size() < std::max<std::size_t>(plan.output.readouts.size(), 2)) {
        replays_.clear();
    }
}

void SortReplays::hear(const HeldRows& rows) {
    if (is_on() && !rows.parts.empty()) {
        const HeldPart& part = *std::ranges::max_element(rows.parts, {}, &HeldPart::size);
        Replay& replay = replays_[rows.readout];
        replay.heard = rows.frame->taken;
        replay.active = now();
        replay.latest = {part.epoch, part.typical};
        replay.follower = part.follower;
    }
}

void SortReplays::update_holds(Instant time) {
    std::optional<SortStamp> slowest;
    std::vector<std::size_t> awaited;
    for (std::size_t index = 0; index < replays_.size(); ++index) {
        Replay& replay = replays_[index];
        replay.heard = replay.is_held ? time : replay.heard;
        replay.active = replay.is_held || !host_.has_finished(replay.device) ? now() : replay.active;
        if (replay.active + replay_linger <= now() || replay.heard + timeout_ <= time) {
            continue;
        }
        SortStamp reach = replay.latest;
        if (replay.follower != nullptr) {
            reach.time =
                replay.follower->map.has_pair() ? replay.follower->map.estimate(reach.time) : INT64_MIN;
        }
        slowest = std::min(slowest.value_or(reach), reach);
        awaited.push_back(index);
    }
    std::vector<ByteCount> ahead(replays_.size());
    for (const HeldRows& rows : frames_) {
        const auto is_ahead = [&](const HeldPart& part) {
            const std::optional<SortStamp> stamp = part.estimate(part.typical);
            return !stamp || *stamp > slowest;
        };
        ahead[rows.readout] += std::ranges::any_of(rows.parts, is_ahead) ? rows.frame->size : 0;
    }
    const auto is_far_ahead = [&](std::size_t index) {
        return ahead[index] > host_.capacity() / (2 * replays_.size());
    };
    // Waiting helps only while some readout goes on.
    const bool one_goes_on = !std::ranges::all_of(awaited, is_far_ahead);
    for (std::size_t index = 0; index < replays_.size(); ++index) {
        Replay& replay = replays_[index];
        const bool is_held = one_goes_on && is_far_ahead(index);
        if (std::exchange(replay.is_held, is_held) || is_held) {
            host_.hold_back(replay.device, is_held);
        }
    }
}

std::vector<const HeldRows*> SortReplays::earliest_frames(ByteCount bytes) const {
    // Each lane's oldest frame is at the back.
    std::vector<std::vector<std::pair<SortStamp, const HeldRows*>>> queues(lanes());
    std::map<std::pair<std::size_t, const SortInput*>, SortStamp> next;
    for (auto rows = frames_.rbegin(); rows != frames_.rend(); ++rows) {
        SortStamp last = last_stamp_of(*rows);
        if (last != SortStamp{}) {
            // One garbage time must not make a frame seem later than the next one of its table.
            SortStamp& following = next.try_emplace({lane_of(*rows), rows->input}, last).first->second;
            const SortStamp bound = std::exchange(following, last);
            last = std::min(last, bound);
        }
        queues[lane_of(*rows)].emplace_back(last, &*rows);
    }
    std::vector<const HeldRows*> chosen;
    for (ByteCount freed = 0; freed <= bytes && chosen.size() < frames_.size();) {
        std::erase_if(queues, [](const auto& queue) { return queue.empty(); });
        auto& earliest =
            *std::ranges::min_element(queues, {}, [](const auto& queue) { return queue.back().first; });
        chosen.push_back(earliest.back().second);
        freed += chosen.back()->frame->size;
        earliest.pop_back();
    }
    return chosen;
}

}  // namespace weir::devices
