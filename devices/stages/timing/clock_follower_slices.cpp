// The part of ClockFollower that takes slices and events, which state their epochs.

#include <algorithm>

#include "devices/stages/timing/clock_follower.h"

namespace weir {
namespace {

/// How many epochs of one slicer are followed at a time.
constexpr std::size_t max_stated_epochs = 16;

}  // namespace

/// Each epoch that a stream of slices states is a source of its own, since several may go on side by side.
void ClockFollower::add_slice(const Kept& frame, Stream& stream, const SliceMark& mark, bool again) {
    const SourceId id = source_of(frame, stream, mark.epoch);
    if (again) {
        receiver_.place(frame, id, true);
        return;
    }
    Source& source = sources_[id];
    const Step step = source.clock.step_to({plus(mark.start, stream.axis.offset())}, arrival_of(frame));
    source.clock.stride = std::max(source.clock.stride, bounded(mark.width));
    source.next = std::max(source.next, frame.number + 1);
    if (mark.epoch == no_epoch) {
        place(id, frame, step.reading.moment, no_epoch);
    } else if (source.clock.epoch == no_epoch) {
        begin_slices(id, frame, step);
    } else if (step.size >= 0) {
        believe(id, frame, step);
    } else if (source.clock.steps < SourceClock::first_steps && source.clock.is_wild(step)) {
        correct(id, frame, step);
    } else {
        place(id, frame, step.reading.moment, source.clock.epoch);
    }
}

/// Takes the first slice of an epoch that its stream has not stated before.
void ClockFollower::begin_slices(SourceId id, const Kept& frame, const Step& step) {
    Source& source = sources_[id];
    std::vector<Source*> earlier;
    const Source* namesake = nullptr;
    bool is_first = true;
    for (Source& other : sources_) {
        if (other.clock.epoch == no_epoch || other.stated == no_epoch) {
            continue;
        }
        is_first = false;
        namesake = other.stated == source.stated ? &other : namesake;
        if (other.stream == source.stream) {
            earlier.push_back(&other);
        }
    }
    if (!earlier.empty()) {
        const auto [oldest, newest] = std::ranges::minmax(earlier, {}, &Source::next);
        source.clock = newest->clock;
        for (const Source* other : earlier) {
            source.clock.highest = std::max(source.clock.highest, other->clock.highest);
        }
        source.clock.previous = no_epoch;
        if (earlier.size() >= max_stated_epochs && &source == &sources_.back()) {
            // The oldest makes room, so that the state does not grow with the restarts.
            ids_.erase(oldest->key);
            ids_[source.key] = static_cast<SourceId>(oldest - sources_.data());
            id = ids_[source.key];
            *oldest = source;
            sources_.pop_back();
            waiting_.pop_back();
        }
        change_epoch(id, frame, sources_[id].clock.step_to(step.reading, step.arrival));
        return;
    }
    const EpochTable::Entry& entry = epochs_.nearest(step.reading.moment, step.arrival, 0);
    if (is_first || namesake != nullptr) {
        source.clock.set(step, is_first || source.stated == 0 ? entry.id : namesake->clock.epoch);
        if (source.clock.epoch == 0) {
            skews_.add(id, {step.reading.moment, step.arrival}, !streams_[frame.stream]->side, frame.taken);
        }
        place_believed(id, frame);
    } else {
        // Its slicer has counted other breaks than the rest, so it joins them only if its clock agrees.
        source.clock.set({{entry.latest}, entry.latest_arrival}, entry.id);
        source.clock.highest = no_epoch;
        change_epoch(id, frame, source.clock.step_to(step.reading, step.arrival));
    }
}

}  // namespace weir
