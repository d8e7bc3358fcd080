#include "devices/stages/tables/sort_hits.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace weir::devices {
namespace {

/// A bucket of up to this many hits is left to the insertion sort.
constexpr std::size_t small_bucket = 24;
/// Up to this many hits fit the cache, and get about two buckets each. More hits get `wide_level_bits`.
constexpr std::size_t cached_hits = 1U << 17U;
constexpr unsigned wide_level_bits = 8;

/// An insertion sort that copies.
void insert_hits(std::span<const Hit> from, Hit* to) {
    for (std::size_t index = 0; index < from.size(); ++index) {
        const Hit hit = from[index];
        std::size_t place = index;
        for (; place != 0 && to[place - 1].time > hit.time; --place) {
            to[place] = to[place - 1];
        }
        to[place] = hit;
    }
}

/// Sorts hits that are nearly in order, by insertion. It gives up and returns false once that has taken more
/// than a few moves for each hit so far. Hits of equal time keep their order either way.
bool sort_if_nearly_sorted(std::span<Hit> hits) {
    constexpr std::size_t moves_a_hit = 6;
    constexpr std::size_t spare_moves = 4096;
    std::size_t moves = 0;
    for (std::size_t index = 1; index < hits.size(); ++index) {
        if (hits[index - 1].time <= hits[index].time) {
            continue;
        }
        const Hit hit = hits[index];
        std::size_t place = index;
        for (; place != 0 && hits[place - 1].time > hit.time; --place) {
            hits[place] = hits[place - 1];
        }
        hits[place] = hit;
        moves += index - place;
        if (moves > moves_a_hit * index + spare_moves) {
            return false;
        }
    }
    return true;
}

}  // namespace

void HitSorter::sort(std::span<Hit> hits) {
    if (sort_if_nearly_sorted(hits)) {
        return;
    }
    spare_.resize(std::max(spare_.size(), hits.size()));
    sort_level(hits, spare_.data(), 0);
}

void HitSorter::sort_level(std::span<Hit> hits, Hit* spare, std::size_t depth) {
    const auto unsorted = std::ranges::is_sorted_until(hits, {}, &Hit::time);
    if (unsorted == hits.end()) {
        return;
    }
    std::int64_t least = hits.front().time;
    std::int64_t most = unsorted[-1].time;
    for (const Hit& hit : std::span(unsorted, hits.end())) {
        least = std::min(least, hit.time);
        most = std::max(most, hit.time);
    }
    const auto above_least = [least](std::int64_t time) {
        return static_cast<std::uint64_t>(time) - static_cast<std::uint64_t>(least);
    };
    const auto range_bits = static_cast<unsigned>(std::bit_width(above_least(most)));
    const unsigned bits =
        hits.size() <= cached_hits ? static_cast<unsigned>(std::bit_width(hits.size())) : wide_level_bits;
    const unsigned shift = range_bits - std::min(bits, range_bits);

    ends_.resize(std::max(ends_.size(), depth + 1));
    std::vector<std::uint32_t>& ends = ends_[depth];
    ends.assign((above_least(most) >> shift) + 1, 0);
    std::uint32_t* const places = ends.data();
    for (const Hit& hit : hits) {
        ++places[above_least(hit.time) >> shift];
    }
    std::uint32_t start = 0;
    std::uint32_t largest = 0;
    for (std::uint32_t& place : ends) {
        largest = std::max(largest, place);
        start += std::exchange(place, start);
    }
    for (const Hit& hit : hits) {
        spare[places[above_least(hit.time) >> shift]++] = hit;
    }
    if (largest > small_bucket && shift != 0) {
        start = 0;
        for (const std::uint32_t end : ends) {
            if (end - start > small_bucket) {
                sort_level({spare + start, end - start}, hits.data() + start, depth + 1);
            }
            start = end;
        }
    }
    insert_hits({spare, hits.size()}, hits.data());
}

}  // namespace weir::devices
