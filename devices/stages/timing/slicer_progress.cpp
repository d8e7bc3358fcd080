#include "devices/stages/timing/slicer_progress.h"

#include <algorithm>

namespace weir::devices {
namespace {

/// A slicer whose boards' clocks have split alternates between two epochs, only roughly in order. This many
/// consecutive slices of one epoch show that the other is not behind.
constexpr std::uint8_t slices_in_a_row = 3;

}  // namespace

SlicerProgress::Slicer& SlicerProgress::slicer_of(std::uint64_t stream) {
    const auto found = std::ranges::lower_bound(slicers_, stream, {}, &Slicer::stream);
    return found != slicers_.end() && found->stream == stream ? *found
                                                              : *slicers_.insert(found, {.stream = stream});
}

SlicerProgress::Turn SlicerProgress::advance(std::uint64_t stream, std::uint64_t number,
                                             const SliceKey& key) {
    Slicer& slicer = slicer_of(stream);
    const bool is_newest = number >= slicer.number;
    const Turn turn{key > slicer.highest && key.epoch == 0 && slicer.other.epoch == no_epoch,
                    is_newest && key <= slicer.highest};
    if (is_newest) {
        if (key.epoch != slicer.newest.epoch) {
            slicer.other = slicer.newest;
            slicer.since_other = 0;
        }
        slicer.since_other += slicer.since_other < slices_in_a_row ? 1 : 0;
        slicer.number = number;
        slicer.newest = key;
        slicer.highest = std::max(slicer.highest, key);
    }
    return turn;
}

void SlicerProgress::end(std::uint64_t stream, Instant time) {
    if (Slicer& slicer = slicer_of(stream); slicer.state == State::running) {
        slicer.state = State::ending;
        deadline_ = time;
    }
}

bool SlicerProgress::step(Instant time) {
    if (deadline_ == never || time < deadline_) {
        return false;
    }
    for (Slicer& slicer : slicers_) {
        if (slicer.state == State::ending) {
            slicer.state = State::ended;
            ++ended_;
        }
    }
    deadline_ = never;
    return true;
}

bool SlicerProgress::is_running(std::uint64_t stream) const {
    if (ended_ == 0) {
        return true;
    }
    const auto found = std::ranges::lower_bound(slicers_, stream, {}, &Slicer::stream);
    return found == slicers_.end() || found->stream != stream || found->state != State::ended;
}

std::size_t SlicerProgress::count_past(const SliceKey& key, bool or_reached) const {
    return static_cast<std::size_t>(std::ranges::count_if(slicers_, [&](const Slicer& slicer) {
        if (slicer.state == State::ended) {
            return false;
        }
        if (or_reached && (slicer.state == State::ending || std::max(slicer.newest, slicer.other) >= key)) {
            return true;
        }
        if (slicer.other.epoch == key.epoch && slicer.since_other < slices_in_a_row) {
            return slicer.other > key;
        }
        return slicer.newest > key || (slicer.other.epoch == key.epoch && slicer.other > key);
    }));
}

void SlicerProgress::restore(Unpacker& state) {
    slicers_ = state.get_list<Slicer>();
    ended_ = static_cast<std::size_t>(std::ranges::count(slicers_, State::ended, &Slicer::state));
    if (std::ranges::count(slicers_, State::ending, &Slicer::state) != 0) {
        deadline_ = Instant{};
    }
}

}  // namespace weir::devices
