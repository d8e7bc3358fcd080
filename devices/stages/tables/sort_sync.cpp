#include "devices/stages/tables/sort_sync.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

namespace weir::devices {
namespace {

/// The first pair is chosen by this many pulses of each board.
constexpr std::size_t opening_pulses = 8;

std::int64_t within_time_limit(__int128 time) {
    return static_cast<std::int64_t>(std::clamp<__int128>(time, -sort_time_limit, sort_time_limit));
}

std::span<const std::int64_t> pulses_up_to(std::span<const std::int64_t> pulses, std::int64_t time) {
    return {pulses.begin(), std::ranges::upper_bound(pulses, time)};
}

/// Adds a time to a list in rising order, unless it is there.
void insert_pulse(std::vector<std::int64_t>& pulses, std::int64_t time) {
    if (const auto place = std::ranges::lower_bound(pulses, time); place == pulses.end() || *place != time) {
        pulses.insert(place, time);
    }
}

/// Drops the items before `needed`, but spares some for hits that still come out of order. Returns whether
/// any went.
template <class Item>
bool drop_before(std::vector<Item>& items, typename std::vector<Item>::iterator needed) {
    const std::ptrdiff_t dropped = std::max<std::ptrdiff_t>(needed - items.begin() - 16, 0);
    items.erase(items.begin(), items.begin() + dropped);
    return dropped != 0;
}

}  // namespace

void PulseMap::add_pulse(std::int64_t own) {
    if (!has_pair() || own > state_.last.own) {
        insert_pulse(pulses_, own);
    }
}

std::int64_t PulseMap::along(const Knot& from, const Knot& to, std::int64_t own) {
    // The result is the nearest whole number.
    const std::int64_t run = to.own - from.own;
    const __int128 rise = __int128{own - from.own} * (to.common - from.common) + run / 2;
    return within_time_limit(from.common + (rise < 0 ? rise - (run - 1) : rise) / run);
}

PulseMap::Segment PulseMap::last_line(std::int64_t end) const {
    const Knot& last = state_.last;
    return {state_.pairs > 1 ? state_.earlier : Knot{last.own - 1, last.common - 1}, last, end};
}

std::int64_t PulseMap::predict(std::int64_t own) const {
    const Segment line = last_line(own);
    return along(line.from, line.to, own);
}

std::optional<std::int64_t> PulseMap::first_offset(std::int64_t settled, const Leader& leader) const {
    std::span<const std::int64_t> own = pulses_up_to(pulses_, settled);
    const std::span<const std::int64_t> led = pulses_up_to(leader.pulses, leader.settled);
    if (std::min(own.size(), led.size()) < (leader.is_final ? 1 : opening_pulses)) {
        return std::nullopt;
    }
    if (is_aligned_ || !leader.has_first || state_.lost_first != 0) {
        // The boards need not have started together, so look at where both have pulses.
        const std::int64_t half_period = led.size() > 1 ? (led[1] - led[0]) / 2 : sort_time_limit;
        const auto first = std::ranges::lower_bound(own, led.front() - half_period);
        if (first == own.end() || (*first > led.back() && !leader.is_final)) {
            return std::nullopt;
        }
        const std::int64_t offset = nearest_pulse(led, *first) - *first;
        return std::abs(offset) <= half_period / (is_aligned_ ? 1 : 4) ? std::optional(offset) : std::nullopt;
    }
    own = own.first(std::min(own.size(), opening_pulses));
    const std::span<const std::int64_t> opening = led.first(std::min(led.size(), opening_pulses));
    std::vector<std::int64_t> periods;
    for (std::size_t index = 1; index < opening.size(); ++index) {
        periods.push_back(opening[index] - opening[index - 1]);
    }
    std::ranges::sort(periods);
    const std::int64_t period = periods.empty() ? 0 : periods[periods.size() / 2];

    // A pair must explain the pulses that follow it. Of those that do, the best is one under which the clocks
    // nearly agree, and then the one that leaves out the fewest pulses.
    std::int64_t best = opening.front() - own.front();
    std::optional<std::array<std::size_t, 3>> best_faults;
    for (std::size_t mine = 0; mine < std::min(own.size(), doubtful_pulses + 1); ++mine) {
        for (std::size_t theirs = 0; theirs < std::min(opening.size(), doubtful_pulses + 1); ++theirs) {
            const std::int64_t offset = opening[theirs] - own[mine];
            const auto partners = std::ranges::count_if(own.subspan(mine), [&](std::int64_t pulse) {
                const std::int64_t expected = within_time_limit(__int128{pulse} + offset);
                return std::abs(nearest_pulse(opening, expected) - expected) <=
                       jitter_ + (pulse - own[mine]) / drift_divisor;
            });
            const std::array<std::size_t, 3> faults{
                2 * static_cast<std::size_t>(partners) < std::min(own.size(), opening.size()) ? 1U : 0U,
                std::abs(offset) > period / 8 ? 1U : 0U, mine + theirs};
            if (!best_faults || faults < *best_faults) {
                best = offset;
                best_faults = faults;
            }
        }
    }
    return best;
}

std::optional<PulsePair> PulseMap::pair_by_hits(std::optional<std::int64_t> offset, std::int64_t settled,
                                                const Leader& leader, const ReadHits& read_hits) {
    const std::span<const std::int64_t> own = pulses_up_to(pulses_, settled);
    const std::span<const std::int64_t> led = pulses_up_to(leader.pulses, leader.settled);
    // A search that finds nothing is repeated ever more seldom, unless this is the last chance.
    if (is_aligned_ || std::min(own.size(), led.size()) < (leader.is_final ? 2 : opening_pulses) ||
        !(std::has_single_bit(++searches_) || offset)) {
        return std::nullopt;
    }
    // A few hits are usually enough to confirm the offset.
    HitTimes hits;
    for (const std::size_t most : {1U << 14U, 1U << 20U}) {
        hits = read_hits(most);
        if (offset && confirms_offset({own, hits.own}, {led, hits.leader}, *offset, jitter_)) {
            return std::nullopt;
        }
    }
    return find_first_pair({own, hits.own}, {led, hits.leader}, jitter_);
}

std::uint64_t PulseMap::pair(std::int64_t settled, const Leader& leader, const ReadHits& read_hits) {
    std::uint64_t unpaired = 0;
    const std::optional<std::int64_t> offset = has_pair() ? 0 : first_offset(settled, leader);
    if (const std::optional<Knot> first =
            has_pair() ? std::nullopt : pair_by_hits(offset, settled, leader, read_hits)) {
        unpaired = pulses_up_to(pulses_, first->own).size() - 1;
        pulses_.erase(pulses_.begin(), std::ranges::upper_bound(pulses_, first->own));
        add_pair(*first);
    } else if (!offset) {
        return 0;
    }
    const std::int64_t start = pulses_.empty() ? 0 : pulses_.front();
    auto pulse = pulses_.begin();
    for (; pulse != pulses_.end() && *pulse <= settled; ++pulse) {
        const std::int64_t expected =
            has_pair() ? predict(*pulse) : within_time_limit(__int128{*pulse} + offset.value_or(0));
        const std::int64_t slack =
            jitter_ + (*pulse - (has_pair() ? state_.last.own : start)) / drift_divisor;
        if (expected + slack > leader.settled && leader.settled != sort_time_limit) {
            break;
        }
        const std::int64_t partner = leader.pulses.empty() ? 0 : nearest_pulse(leader.pulses, expected);
        if (leader.pulses.empty() || std::abs(partner - expected) > slack ||
            (has_pair() && partner <= state_.last.common)) {
            ++unpaired;
            continue;
        }
        add_pair({*pulse, partner});
    }
    pulses_.erase(pulses_.begin(), pulse);
    return unpaired;
}

void PulseMap::add_pair(Knot pair) {
    state_ = {.last = pair, .earlier = state_.last, .pairs = state_.pairs + 1};
    if (state_.pairs == 1) {
        return;
    }
    // The new line starts where the map ends, so that no time goes back.
    const Knot from =
        segments_.empty() ? state_.earlier : Knot{segments_.back().end, map(segments_.back().end)};
    if (pair.own > from.own && pair.common >= from.common) {
        segments_.push_back({from, pair, pair.own});
    }
}

void PulseMap::extend(std::int64_t own) {
    if (!has_pair() || own <= reach().value_or(INT64_MIN)) {
        return;
    }
    const Segment line = last_line(own);
    if (!segments_.empty() && segments_.back().from == line.from && segments_.back().to == line.to) {
        segments_.back().end = own;
    } else {
        segments_.push_back(line);
    }
}

void PulseMap::cover(std::int64_t common) {
    if (has_pair() && common >= -sort_time_limit) {
        const std::int64_t own = reach().value_or(state_.last.own);
        const __int128 short_by = std::max<__int128>(__int128{common} - estimate(own) + 1, 0);
        extend(within_time_limit(own + short_by + short_by / (drift_divisor / 2)));
    }
}

std::optional<std::int64_t> PulseMap::reach() const {
    return segments_.empty() ? std::nullopt : std::optional(segments_.back().end);
}

std::int64_t PulseMap::map(std::int64_t own) const {
    if (recent_ >= segments_.size() || own > segments_[recent_].end ||
        (recent_ != 0 && own <= segments_[recent_ - 1].end)) {
        const auto found = std::ranges::lower_bound(segments_, own, {}, &Segment::end);
        recent_ = static_cast<std::size_t>(found - segments_.begin());
    }
    return along(segments_[recent_].from, segments_[recent_].to, own);
}

std::int64_t PulseMap::estimate(std::int64_t own) const {
    return segments_.empty() || own > segments_.back().end ? predict(own) : map(own);
}

void PulseMap::forget_before(std::int64_t own) {
    drop_before(segments_, std::ranges::lower_bound(segments_, own, {}, &Segment::end));
    if (!has_pair() && drop_before(pulses_, std::ranges::lower_bound(pulses_, own))) {
        state_.lost_first = 1;
    }
}

void PulseMap::save(Packer& state) const {
    state.put(state_);
    state.put_list(pulses_);
    state.put_list(segments_);
}

void PulseMap::restore(Unpacker& state) {
    state_ = state.get<State>();
    pulses_ = state.get_list<std::int64_t>();
    segments_ = state.get_list<Segment>();
}

ClockSync::Follower& ClockSync::follower(const Id& id) {
    auto found = followers_.find(id);
    if (found == followers_.end()) {
        const ClockRule& rule = plan_.rules[id.rule];
        found = followers_.emplace(id, Follower{id, PulseMap(rule.jitter, rule.offset.has_value())}).first;
    }
    return found->second;
}

void ClockSync::add_leader_pulse(std::size_t rule, SortStamp pulse) {
    insert_pulse(leaders_[{.rule = rule, .epoch = pulse.epoch}].times, pulse.time);
}

std::uint64_t ClockSync::pair(Follower& follower, const PulseMap::ReadHits& read_hits) {
    const LeaderPulses& pulses = leaders_[{.rule = follower.id.rule, .epoch = follower.id.epoch}];
    return follower.map.pair(follower.settled,
                             {pulses.times, follower.leader_settled, follower.is_overdue, pulses.has_first},
                             read_hits);
}

void ClockSync::forget(SortStamp sent) {
    std::erase_if(leaders_, [&](const auto& entry) { return entry.first.epoch < sent.epoch; });
    for (auto& [id, pulses] : leaders_) {
        if (id.epoch == sent.epoch &&
            drop_before(pulses.times, std::ranges::lower_bound(pulses.times, sent.time))) {
            pulses.has_first = false;
        }
    }
    for (auto& [id, follower] : followers_) {
        follower.map.forget_before(follower.oldest_needed);
    }
}

void ClockSync::save(Packer& state) const {
    state.put(leaders_.size());
    for (const auto& [id, pulses] : leaders_) {
        state.put(id);
        state.put_list(pulses.times);
        state.put(pulses.has_first);
    }
    state.put(followers_.size());
    for (const auto& [id, follower] : followers_) {
        state.put(id);
        follower.map.save(state);
    }
}

void ClockSync::restore(Unpacker& state) {
    for (auto left = state.get<std::size_t>(); left != 0; --left) {
        LeaderPulses& pulses = leaders_[state.get<Id>()];
        pulses.times = state.get_list<std::int64_t>();
        pulses.has_first = state.get<bool>();
    }
    for (auto left = state.get<std::size_t>(); left != 0; --left) {
        follower(state.get<Id>()).map.restore(state);
    }
}

}  // namespace weir::devices
