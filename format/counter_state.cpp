#include "format/counter_state.h"

#include <algorithm>

namespace weir::format {
namespace {

/// A readout's commit may copy the list, so it grows past this many ranges only for recent holes.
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

SourceProgress::SourceProgress(const SourceState& source)
    : frames(source.counts.frames),
      bytes(source.counts.bytes),
      last_sequence(source.counts.last_sequence),
      last_arrival(source.counts.last_arrival),
      next(source.counter.current.next),
      position(source.counter.current.position),
      pace(source.counter.pace),
      ring(source.ring),
      has_sequence((source.counts.flags & SourceCounts::has_sequence) != 0),
      is_calm(source.counter.is_calm),
      has_second_ends(!source.counter.second_ends.empty()),
      last_prints(source.last_prints) {}

void SourceProgress::copy_to(SourceCounts& counts) const {
    counts.frames = frames;
    counts.bytes = bytes;
    counts.last_sequence = last_sequence;
    counts.last_arrival = last_arrival;
}

void SourceProgress::copy_to(SourceState& source) const {
    copy_to(source.counts);
    source.counter.current.next = next;
    source.counter.current.position = position;
    source.counter.pace = pace;
    source.last_prints = last_prints;
}

void SourceProgress::write_prints(FramePrint* prints) const {
    for (std::uint64_t at = position - last_prints.size(); at != position; ++at) {
        prints[at % CounterState::prints] = last_prints[at % last_prints.size()];
    }
}

void SourceProgress::read_prints(const FramePrint* prints) {
    for (std::uint64_t at = position - last_prints.size(); at != position; ++at) {
        last_prints[at % last_prints.size()] = prints[at % CounterState::prints];
    }
}

}  // namespace weir::format
