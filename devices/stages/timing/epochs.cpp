#include "devices/stages/timing/epochs.h"

#include <algorithm>

namespace weir::devices {
namespace {

constexpr std::size_t most_epochs = 256;
/// How far one clock's restart may be from the estimate and still count as part of a common restart.
constexpr Moment restart_tolerance = span_of(50ms);
/// Up to this much of a gap between two arrivals may be the host's delay and not the board's.
constexpr Moment host_delay = span_of(1s);

/// The remainder that is nearest to 0.
Moment reduced(Moment span, Moment period) {
    if (period == 0) {
        return span;
    }
    const Moment rest = span % period;
    return rest > period / 2 ? rest - period : rest < -period / 2 ? rest + period : rest;
}

/// The distance from `moment` to the epoch's clock at `arrival`, or to its whole range if it is not paced.
Moment distance_to(const EpochTable::Entry& entry, Moment moment, Moment arrival, Moment period) {
    if (entry.is_paced()) {
        const Moment shown = plus(entry.latest, minus(arrival, entry.latest_arrival));
        return std::abs(reduced(minus(moment, shown), period));
    }
    const Moment half = std::abs(minus(entry.latest, entry.first)) / 2;
    return std::max<Moment>(std::abs(reduced(minus(moment, plus(entry.first, half)), period)) - half, 0);
}

EpochTable::Entry starting_at(Moment moment, Moment arrival) {
    return {.first = moment,
            .first_arrival = arrival,
            .latest = moment,
            .latest_arrival = arrival,
            .lead = minus(moment, arrival)};
}

}  // namespace

bool EpochTable::Entry::is_paced() const {
    const Moment passed = minus(latest_arrival, first_arrival);
    return passed >= span_of(200ms) && std::abs(minus(minus(latest, first), passed)) <= passed / 4;
}

std::size_t EpochTable::position_of(Epoch epoch) const {
    if (entries_.back().id == epoch) [[likely]] {
        return entries_.size() - 1;
    }
    const auto found = std::ranges::lower_bound(entries_, epoch, {}, &Entry::id);
    return found != entries_.end() && found->id == epoch ? static_cast<std::size_t>(found - entries_.begin())
                                                         : 0;
}

EpochTable::Entry& EpochTable::insert(const Entry& entry) {
    if (entries_.size() == most_epochs) {
        entries_.erase(std::ranges::min_element(entries_, {}, &Entry::latest_arrival));
    }
    return *entries_.insert(std::ranges::lower_bound(entries_, entry.id, {}, &Entry::id), entry);
}

const EpochTable::Entry& EpochTable::nearest(Moment moment, Moment arrival, Moment period) {
    if (entries_.empty()) {
        saved_.count = 1;
        return insert(starting_at(moment, arrival));
    }
    const Entry* best = &entries_.front();
    for (const Entry& entry : entries_) {
        // If two epochs fit, a source that starts with the run joins the earlier, because files are read at
        // unequal speeds. Any other source joins the later.
        const bool with_the_run = minus(arrival, best->first_arrival) < 2 * host_delay;
        const Moment gain =
            distance_to(*best, moment, arrival, period) - distance_to(entry, moment, arrival, period);
        if (gain > (with_the_run ? restart_tolerance : -restart_tolerance)) {
            best = &entry;
        }
    }
    return *best;
}

void EpochTable::advance(Epoch epoch, Moment moment, Moment arrival, bool is_data) {
    Entry* entry = &entries_[position_of(epoch)];
    if (entry->id != epoch) [[unlikely]] {
        // The epoch's sources were silent for so long that it was forgotten.
        const Entry& last = entries_.back();
        Entry again = starting_at(moment, arrival);
        again.id = epoch;
        again.offset = plus(minus(last.latest, moment), last.offset);
        again.order = plus(minus(last.latest, moment), last.order);
        entry = &insert(again);
    }
    if (moment > entry->follow_by) [[unlikely]] {
        note_split(*entry);
    }
    if (!entry->has_data) [[unlikely]] {
        entry->has_data = is_data;
        retreat(epoch, moment, arrival);
    } else if (is_data && moment >= entry->latest) {
        entry->latest = moment;
        entry->latest_arrival = arrival;
        entry->lead = std::max(entry->lead, minus(moment, arrival));
        saved_.newest = std::max(saved_.newest, plus(moment, entry->offset));
    }
}

void EpochTable::retreat(Epoch epoch, Moment moment, Moment arrival) {
    Entry& entry = entries_[position_of(epoch)];
    if (entry.id != epoch) {
        return;
    }
    if (moment < entry.first || entry.latest == entry.first) {
        entry.first = moment;
        entry.first_arrival = arrival;
    }
    entry.latest = moment;
    entry.latest_arrival = arrival;
    entry.lead = minus(moment, arrival);
    saved_.newest = -moment_limit;
    for (const Entry& each : entries_) {
        saved_.newest =
            each.has_data ? std::max(saved_.newest, plus(each.latest, each.offset)) : saved_.newest;
    }
}

EpochTable::Entry EpochTable::after(const ClockBreak& broken) const {
    const Entry& from = at(broken.from);
    const Moment jump = minus(broken.left, broken.entered);
    const Moment tolerance = std::min(restart_tolerance, std::abs(jump) / 8);
    const Moment silence = std::max(broken.gap, broken.stride);

    Entry entry = starting_at(broken.entered, broken.arrival);
    entry.offset = plus(from.offset, jump + silence);
    entry.below = silence - std::max<Moment>(broken.gap - host_delay, 0) + tolerance;
    entry.above = std::max(broken.gap, 4 * broken.stride) - silence + tolerance;
    entry.order = plus(from.order, jump + silence + entry.above + tolerance + 2 * resolution_);
    return entry;
}

std::optional<Epoch> EpochTable::match(const ClockBreak& broken) const {
    const Entry own = after(broken);
    std::optional<Epoch> best;
    Moment smallest = moment_limit;
    for (const Entry& entry : entries_) {
        const bool goes_back = entry.id == broken.previous &&
                               reduced(minus(broken.entered, broken.previous_left), broken.period) > 0;
        const Moment excess = reduced(minus(own.offset, entry.offset), broken.period);
        if ((entry.id > broken.highest || goes_back) && excess <= entry.above + own.below &&
            -excess <= entry.below + own.above && std::abs(excess) < smallest) {
            best = entry.id;
            smallest = std::abs(excess);
        }
    }
    return best;
}

Epoch EpochTable::enter(const ClockBreak& broken) {
    const std::optional<Epoch> known = match(broken);
    Entry fresh = after(broken);
    fresh.id = saved_.count;
    if (known && *known == broken.previous) {
        Entry& home = entries_[position_of(*known)];
        home.successor = no_epoch;
        home.follow_by = moment_limit;
    }
    if (Entry& from = entries_[position_of(broken.from)]; from.id == broken.from) {
        if (from.successor == no_epoch) {
            from.successor = known.value_or(fresh.id);
            from.follow_by = plus(broken.left, std::max(broken.gap, broken.stride) + fresh.above);
            from.follow_by_end = plus(broken.left, std::max(broken.gap, broken.stride) + 4 * broken.stride);
            if (from.latest > from.follow_by) {
                note_split(from);
            }
        } else if (!known) {
            // The sources that left before this one have another clock.
            note_split(from);
        }
    }
    if (!known) {
        ++saved_.count;
        insert(fresh);
    }
    return known.value_or(fresh.id);
}

void EpochTable::note_end(Epoch epoch, Moment moment) {
    Entry& entry = entries_[position_of(epoch)];
    if (entry.id == epoch && entry.follow_by != moment_limit && moment > entry.follow_by_end) {
        note_split(entry);
    }
}

void EpochTable::note_split(Entry& entry) {
    ++splits_;
    entry.follow_by = moment_limit;
}

Moment EpochTable::expected(Epoch epoch, const ClockBreak& broken) const {
    return plus(broken.entered, minus(after(broken).offset, at(epoch).offset));
}

void EpochTable::save(Packer& state) const {
    state.put(saved_);
    state.put_list(entries_);
}

void EpochTable::restore(Unpacker& state) {
    saved_ = state.get<Saved>();
    entries_ = state.get_list<Entry>();
}

}  // namespace weir::devices
