#include "format/counter_state.h"

#include <algorithm>

namespace weir::format {
namespace {

/// Each commit of a readout copies the list, so it grows past this many ranges only for recent holes.
constexpr std::size_t usual_ranges = 48;
constexpr std::uint64_t recent_positions = 1024;

}  // namespace

void Holes::add(std::uint64_t first, std::uint64_t count) {
    while (ranges_.full() || (ranges_.size() >= usual_ranges && ranges_[0].end + recent_positions < first)) {
        forget_oldest();
    }
    if (count != 0) {
        ranges_.insert(first_after(first), {first, first + count});
    }
}

void Holes::fill(std::uint64_t position) {
    const Range range = ranges_.take(find(position));
    add(range.first, position - range.first);
    add(position + 1, range.end - position - 1);
}

bool Holes::fill_forgotten(std::uint64_t position) {
    const bool may_be = forgotten_ != 0 && position < forgotten_before_;
    forgotten_ -= may_be ? 1 : 0;
    return may_be;
}

std::size_t Holes::first_after(std::uint64_t position) const {
    return static_cast<std::size_t>(std::ranges::upper_bound(ranges_, position, {}, &Range::first) -
                                    ranges_.begin());
}

std::size_t Holes::find(std::uint64_t position) const {
    const std::size_t after = first_after(position);
    return after != 0 && position < ranges_[after - 1].end ? after - 1 : ranges_.size();
}

void Holes::forget_oldest() {
    const Range range = ranges_.take(0);
    forgotten_ += range.end - range.first;
    forgotten_before_ = std::max(forgotten_before_, range.end);
}

}  // namespace weir::format
