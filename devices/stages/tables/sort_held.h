#pragma once

#include <algorithm>

#include "devices/stages/tables/sort_boards.h"

namespace weir::devices {

/// The hits of one board and epoch in one held frame that have not gone out yet.
struct HeldPart {
    /// It describes the hits that were `found`, and does not take them yet.
    HeldPart(const BoardHits& found, ClockSync::Follower* own_follower);

    SortBoard* board = nullptr;
    std::int64_t epoch = 0;
    BoardClock clock_after;
    /// Null unless the board follows another.
    ClockSync::Follower* follower = nullptr;
    /// Both are in the order of their rows. `hits` are on the common axis, and `unmapped` on the follower's
    /// own clock, since its map does not reach them yet.
    std::vector<Hit> hits;
    std::vector<Hit> unmapped;
    /// The earliest of `hits`, and of `unmapped`.
    std::int64_t least = INT64_MAX;
    std::int64_t least_unmapped = INT64_MAX;
    /// Of all the hits that it came with, on the board's own clock. A few outliers do not move `typical`.
    std::int64_t own_least = 0;
    std::int64_t own_most = 0;
    std::int64_t typical = 0;
    /// To judge by the disorder in this frame, the board's hits up to here have all come.
    std::int64_t own_settled = 0;

    std::size_t size() const { return hits.size() + unmapped.size(); }
    /// A time of the board's on the common axis, as far as that can be told yet.
    std::optional<SortStamp> estimate(std::int64_t own) const;

    /// Drops the hits at or before `floor`, and returns how many they were.
    std::size_t drop_late(SortStamp floor);
    /// Puts the hits that the follower's map reaches on the common axis, and then calls drop_late().
    std::size_t map_hits(SortStamp floor);

    /// Each drops the hits for which `goes` holds, and returns how many they were. It asks once for each hit,
    /// in order.
    template <class Goes>
    std::size_t drop_hits(Goes goes) {
        return drop_from(hits, least, goes);
    }
    template <class Goes>
    std::size_t drop_unmapped(Goes goes) {
        return drop_from(unmapped, least_unmapped, goes);
    }

private:
    template <class Goes>
    static std::size_t drop_from(std::vector<Hit>& list, std::int64_t& earliest, Goes goes) {
        std::int64_t found = INT64_MAX;
        auto kept = list.begin();
        for (const Hit hit : list) {
            if (!goes(hit)) {
                found = std::min(found, hit.time);
                *kept++ = hit;
            }
        }
        earliest = found;
        const auto dropped = static_cast<std::size_t>(list.end() - kept);
        list.erase(kept, list.end());
        if (list.empty()) {
            list.shrink_to_fit();
        }
        return dropped;
    }
};

/// A frame that `sort` holds.
struct HeldRows {
    const runtime::HeldFrame* frame = nullptr;
    /// Frames are numbered in the order in which they came.
    std::uint64_t serial = 0;
    const SortInput* input = nullptr;
    format::TableView view;
    std::uint16_t readout = 0;
    std::vector<HeldPart> parts;
    /// The rows that are still to go to SortInput::bypass_table.
    std::vector<Hit> bypass;
};

}  // namespace weir::devices
