#pragma once

#include <cstdint>

#include "core/fixed_list.h"

namespace weir {

/// The places in a source's order of frames at which no frame has come yet. A place is a position: it counts
/// frames, lost ones too, and never wraps or restarts. Only the latest holes are remembered.
class Holes {
public:
    /// Adds `count` positions from `first` on, none of which is a hole yet.
    void add(std::uint64_t first, std::uint64_t count);
    bool has(std::uint64_t position) const { return find(position) != ranges_.size(); }
    /// `position` must be a hole.
    void fill(std::uint64_t position);

    /// For a position that is no known hole: whether it may be a forgotten one. If so, one fewer is left.
    bool fill_forgotten(std::uint64_t position);

private:
    struct Range {
        std::uint64_t first;
        std::uint64_t end;
    };

    /// The index of the range that holds the position, or the number of ranges.
    std::size_t find(std::uint64_t position) const;
    /// The index of the first range that starts after the position.
    std::size_t first_after(std::uint64_t position) const;
    void forget_oldest();

    /// How many holes were forgotten, and a position that they all lie before.
    std::uint64_t forgotten_ = 0;
    std::uint64_t forgotten_before_ = 0;
    /// In rising order.
    FixedList<Range, 256> ranges_;
};

}  // namespace weir
