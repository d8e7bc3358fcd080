#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

namespace weir::devices {

/// Stands for one row of a table while it is sorted.
struct Hit {
    std::int64_t time = 0;
    /// The position, in a list of the caller's, of the frame that has the row.
    std::uint32_t source = 0;
    std::uint32_t row = 0;

    bool operator==(const Hit&) const = default;
};

/// Sorts hits by time, and keeps those of equal time in their order. It allocates only to grow.
///
/// Hits that are nearly in order are sorted by insertion, and others by a radix sort from the top bits down.
/// Each level spreads the times that it really finds over its buckets, so bursts and outliers cost little.
class HitSorter {
public:
    void sort(std::span<Hit> hits);

private:
    /// `spare` is as long as `hits`, and is overwritten.
    void sort_level(std::span<Hit> hits, Hit* spare, std::size_t depth);

    std::vector<Hit> spare_;
    /// For each level, where its buckets end.
    std::deque<std::vector<std::uint32_t>> ends_;
};

}  // namespace weir::devices
