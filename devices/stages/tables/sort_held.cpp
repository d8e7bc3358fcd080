#include "devices/stages/tables/sort_held.h"

#include <array>

namespace weir::devices {

HeldPart::HeldPart(const BoardHits& found, ClockSync::Follower* own_follower)
    : board(found.board), epoch(found.epoch), clock_after(found.clock), follower(own_follower) {
    own_least = own_most = found.hits.front().time;
    std::int64_t disorder = 0;
    for (const Hit& hit : found.hits) {
        own_least = std::min(own_least, hit.time);
        own_most = std::max(own_most, hit.time);
        disorder = std::max(disorder, own_most - hit.time);
    }
    own_settled = static_cast<std::int64_t>(
        std::max<__int128>(own_least, std::min(own_most, clock_after.now.time) - __int128{2} * disorder));
    std::array<std::int64_t, 5> sample{};
    for (std::size_t index = 0; index < sample.size(); ++index) {
        sample.at(index) = found.hits[(2 * index + 1) * found.hits.size() / (2 * sample.size())].time;
    }
    std::ranges::sort(sample);
    typical = sample[sample.size() / 2];
}

std::optional<SortStamp> HeldPart::estimate(std::int64_t own) const {
    if (follower != nullptr && !follower->map.has_pair()) {
        return std::nullopt;
    }
    return SortStamp{epoch, follower != nullptr ? follower->map.estimate(own) : own};
}

std::size_t HeldPart::drop_late(SortStamp floor) {
    return drop_hits([&](const Hit& hit) { return SortStamp{epoch, hit.time} <= floor; });
}

std::size_t HeldPart::map_hits(SortStamp floor) {
    const std::int64_t reach = follower->map.reach().value_or(INT64_MIN);
    if (reach < least_unmapped) {
        return 0;
    }
    const auto before = static_cast<std::ptrdiff_t>(hits.size());
    drop_unmapped([&](const Hit& hit) {
        if (hit.time <= reach) {
            hits.push_back({.time = follower->map.map(hit.time), .row = hit.row});
        }
        return hit.time <= reach;
    });
    std::ranges::inplace_merge(hits, hits.begin() + before, {}, &Hit::row);
    return drop_late(floor);
}

}  // namespace weir::devices
