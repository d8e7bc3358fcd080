#include "devices/stages/tables/sort_pacer.h"

#include <algorithm>
#include <cstdlib>

namespace weir::devices {
namespace {

constexpr SortStamp after_all_stamps{INT64_MAX, INT64_MAX};

/// Where a stamp lies for the hits of one epoch: after all of them, before all, or at its time.
std::int64_t time_in_epoch(SortStamp stamp, std::int64_t epoch) {
    return stamp.epoch > epoch   ? sort_time_limit
           : stamp.epoch < epoch ? -sort_time_limit
                                 : std::clamp(stamp.time, -sort_time_limit, sort_time_limit);
}

/// The common time before which a follower has no more hits, if it has none before `own`.
SortStamp mapped_mark(const ClockSync::Follower& follower, std::int64_t own) {
    if (const std::optional<std::int64_t> reach = follower.map.reach()) {
        return {follower.id.epoch, follower.map.map(std::min(own, *reach))};
    }
    return follower.is_overdue && !follower.map.has_pair() ? after_all_stamps
                                                           : SortStamp{follower.id.epoch, -sort_time_limit};
}

}  // namespace

SortPacer::SortPacer(const SortPlan& plan, Settings settings, SortBoards& boards, ClockSync& sync,
                     const std::deque<HeldRows>& frames, std::uint64_t& unpaired)
    : plan_(plan),
      settings_(settings),
      second_(plan.units * 1'000'000'000),
      boards_(boards),
      sync_(sync),
      frames_(frames),
      unpaired_(unpaired) {}

void SortPacer::hear(const HeldPart& part, SortStamp least, Instant time) {
    SortBoard& board = *part.board;
    if (deadline_ == never) {
        // This is the start, or the end of a pause of all boards. The others may still be about to speak.
        deadline_ = time + settings_.timeout;
    }
    last_heard_ = time;
    if (!board.least) {
        board.earlier_least = least;
    } else if (const SortStamp mark = std::min(board.earlier_least, *board.least);
               least < mark && least.epoch == mark.epoch) {
        board.disorder = std::max(board.disorder, 2 * std::min(mark.time - least.time, second_ / 2));
    }
    if (!board.least || time - board.period_start >= settings_.delay) {
        board.earlier_least = board.least.value_or(least);
        board.least = least;
        board.period_start = time;
    }
    board.least = std::min(*board.least, least);
    board.recent = {part.epoch, part.own_settled};
    board.heard = time;
}

ClockSync::Follower* SortPacer::follower_of(const SortBoard& board, std::int64_t epoch) const {
    return sync_.follower_of(board.follows, epoch, board.key);
}

template <class MarkOf>
void SortPacer::pair_pulses(MarkOf mark_of) {
    std::vector<SortStamp> leaders(plan_.rules.size(), after_all_stamps);
    for (auto& [id, follower] : sync_.followers()) {
        follower.settled = sort_time_limit;
    }
    for (const SortBoard& board : boards_.all()) {
        const SortStamp mark = board.least ? mark_of(board) : after_all_stamps;
        const std::vector<SortInput::Pulses>& pulses = plan_.inputs[board.input].pulses;
        for (const std::size_t rule : board.leads) {
            leaders[rule] = pulses[rule].leader ? std::min(leaders[rule], mark) : leaders[rule];
        }
        if (board.follows && pulses[*board.follows].own && mark != after_all_stamps) {
            for (std::int64_t epoch = mark.epoch; epoch <= board.clock.now.epoch; ++epoch) {
                follower_of(board, epoch)->settled = time_in_epoch(mark, epoch);
            }
        }
    }
    for (auto& [id, follower] : sync_.followers()) {
        follower.leader_settled = time_in_epoch(leaders[id.rule], id.epoch);
        unpaired_ +=
            sync_.pair(follower, [this, own = &follower](std::size_t most) { return hit_times(*own, most); });
    }
}

void SortPacer::pair_at_once() {
    pair_pulses([](const SortBoard& board) { return board.recent; });
}

PulseMap::HitTimes SortPacer::hit_times(const ClockSync::Follower& follower, std::size_t most) const {
    PulseMap::HitTimes times;
    const auto add = [most](const std::vector<Hit>& hits, std::vector<std::int64_t>& list) {
        for (std::size_t index = 0; index < hits.size() && list.size() < most; ++index) {
            list.push_back(hits[index].time);
        }
    };
    for (const HeldRows& rows : frames_) {
        for (const HeldPart& part : rows.parts) {
            if (part.follower == &follower) {
                add(part.unmapped, times.own);
            } else if (part.epoch == follower.id.epoch &&
                       std::ranges::count(part.board->leads, follower.id.rule) != 0) {
                add(part.hits, times.leader);
            }
        }
    }
    std::sort(times.own.begin(), times.own.end());
    std::sort(times.leader.begin(), times.leader.end());
    return times;
}

std::int64_t SortPacer::credible(const SortBoard& board, std::int64_t epoch) const {
    return time_in_epoch({board.clock.now.epoch, board.clock.now.time + second_}, epoch);
}

SortStamp SortPacer::credible_in(std::size_t table) const {
    // A board with a few hits may be no board at all, but a garbage row.
    std::optional<SortStamp> latest_of_steady;
    SortStamp earliest = after_all_stamps;
    for (const SortBoard& board : boards_.all()) {
        SortStamp stamp{board.clock.now.epoch, credible(board, board.clock.now.epoch)};
        const ClockSync::Follower* follower = follower_of(board, stamp.epoch);
        if (plan_.inputs[board.input].sorted_table != table || board.clock.steady_rows == 0 ||
            (follower != nullptr && !follower->map.has_pair())) {
            continue;
        }
        stamp.time = follower != nullptr ? follower->map.estimate(stamp.time) : stamp.time;
        earliest = std::min(earliest, stamp);
        if (board.clock.steady_rows >= BoardClock::confirming_rows) {
            latest_of_steady = std::max(latest_of_steady.value_or(stamp), stamp);
        }
    }
    return latest_of_steady.value_or(earliest);
}

void SortPacer::extend_overdue(Instant time) {
    for (const HeldRows& rows : frames_) {
        if (rows.frame->taken + settings_.timeout > time) {
            break;
        }
        for (const HeldPart& part : rows.parts) {
            if (part.unmapped.empty() || !part.follower->map.has_pair()) {
                continue;
            }
            // A pulse that is there is worth waiting for, and so is a leader that is behind and not silent.
            ClockSync::Follower& follower = *part.follower;
            const std::int64_t reached = credible(*part.board, part.epoch);
            const std::int64_t own = std::min({part.own_most, follower.settled, reached});
            if (!follower.map.has_pulse_by(reached) &&
                follower.map.estimate(own) <= follower.leader_settled) {
                follower.map.extend(own);
            }
        }
    }
}

std::vector<SortStamp> SortPacer::goals_in_time(Instant time) {
    const auto is_silent = [&](const SortBoard& board) {
        return !board.least || board.heard + settings_.timeout <= time;
    };
    for (const HeldRows& rows : frames_) {
        for (const HeldPart& part : rows.parts) {
            if (!part.unmapped.empty() && rows.frame->taken + settings_.timeout <= time) {
                part.follower->is_overdue = true;
            }
        }
    }
    pair_pulses([&](const SortBoard& board) { return is_silent(board) ? after_all_stamps : board.mark(); });
    extend_overdue(time);

    std::vector<SortStamp> goals;
    for (std::size_t table = 0; table < plan_.output.tables.size(); ++table) {
        goals.push_back(credible_in(table));
    }
    const auto hold = [&](const SortBoard& board, SortStamp mark) {
        SortStamp& goal = goals[plan_.inputs[board.input].sorted_table];
        goal = std::min(goal, {mark.epoch, mark.time - 1});
    };
    for (const SortBoard& board : boards_.all()) {
        if (!is_silent(board)) {
            const SortStamp mark = board.mark();
            const ClockSync::Follower* follower = follower_of(board, mark.epoch);
            hold(board, follower != nullptr ? mapped_mark(*follower, mark.time) : mark);
        }
    }
    for (const HeldRows& rows : frames_) {
        for (const HeldPart& part : rows.parts) {
            if (part.unmapped.empty()) {
                continue;
            }
            // The map may have grown since the hits were last looked at.
            const std::int64_t end = std::min(part.own_most, credible(*part.board, part.epoch));
            if (part.least_unmapped <= end && part.follower->map.reach().value_or(INT64_MIN) < end) {
                hold(*part.board, mapped_mark(*part.follower, end));
            }
        }
    }
    const Instant all_silent = last_heard_ + settings_.timeout;
    deadline_ = time >= all_silent
                    ? never
                    : std::min(time + std::max<Duration>(settings_.delay / 4, 1ms), all_silent);
    return goals;
}

std::optional<SortStamp> SortPacer::bulk_end(std::optional<std::size_t> table, std::size_t fewest) const {
    std::vector<std::pair<SortStamp, std::size_t>> typical;
    // A board whose clock has restarted alone must not end the epoch of those that go on.
    std::int64_t last_epoch = INT64_MAX;
    for (std::size_t index = 0; index < frames_.size(); ++index) {
        for (const HeldPart& part : frames_[index].parts) {
            const std::optional<SortStamp> stamp = part.estimate(part.typical);
            if (stamp && part.size() != 0 && (!table || table == frames_[index].input->sorted_table)) {
                typical.emplace_back(*stamp, part.size());
                if (2 * index >= frames_.size()) {
                    last_epoch = std::min(last_epoch, part.board->clock.now.epoch);
                }
            }
        }
    }
    std::erase_if(typical, [&](const auto& entry) { return entry.first.epoch > last_epoch; });
    std::ranges::sort(typical);
    std::size_t total = 0;
    for (auto& [stamp, count] : typical) {
        count = total += count;
    }
    if (total < fewest) {
        return std::nullopt;
    }
    const auto at_count = [&](std::size_t count) {
        return std::ranges::lower_bound(typical, count, {}, [](const auto& entry) { return entry.second; })
            ->first;
    };
    const SortStamp high = at_count(total - total / 10);
    const SortStamp low = at_count(total / 10);
    const std::int64_t spread = low.epoch == high.epoch ? high.time - low.time : 0;
    return SortStamp{high.epoch, high.time + std::min(spread, sort_time_limit - high.time)};
}

std::vector<SortStamp> SortPacer::goals_to_free(std::span<const HeldRows* const> frames, bool has_ended) {
    for (auto& [id, follower] : sync_.followers()) {
        follower.is_overdue = true;
    }
    pair_pulses([&](const SortBoard& board) { return has_ended ? after_all_stamps : board.recent; });

    // A table with few hits cannot show which of them are garbage, but the other tables can.
    constexpr std::size_t telling_hits = 100;
    const std::size_t tables = plan_.output.tables.size();
    std::vector<SortStamp> limits(tables,
                                  has_ended ? after_all_stamps : bulk_end({}, 1).value_or(SortStamp{}));
    for (std::size_t table = 0; table < tables && !has_ended; ++table) {
        if (plan_.output.tables[table].clock) {
            limits[table] = bulk_end(table, telling_hits).value_or(limits[table]);
        }
    }
    std::vector<SortStamp> goals(tables);
    for (const HeldRows* rows : frames) {
        const std::size_t table = rows->input->sorted_table;
        const auto include = [&](std::optional<SortStamp> stamp) {
            if (stamp && *stamp <= limits[table]) {
                goals[table] = std::max(goals[table], *stamp);
            }
        };
        for (const HeldPart& part : rows->parts) {
            for (const Hit& hit : part.hits) {
                include(SortStamp{part.epoch, hit.time});
            }
            std::optional<std::int64_t> last;
            for (const Hit& hit : part.unmapped) {
                if (const auto stamp = part.estimate(hit.time); stamp && *stamp <= limits[table]) {
                    last = std::max(last.value_or(hit.time), hit.time);
                }
            }
            if (last) {
                part.follower->map.extend(*last);
                goals[table] = std::max(goals[table], {part.epoch, part.follower->map.map(*last)});
            }
        }
    }
    // Every hit that belongs before a goal must have its place by then.
    for (const HeldRows& rows : frames_) {
        for (const HeldPart& part : rows.parts) {
            const SortStamp goal = goals[rows.input->sorted_table];
            if (!part.unmapped.empty() && (has_ended || goal.epoch > part.epoch)) {
                part.follower->map.extend(part.own_most);
            } else if (!part.unmapped.empty() && goal.epoch == part.epoch) {
                part.follower->map.cover(goal.time);
            }
        }
    }
    return goals;
}

void SortPacer::forget(SortStamp sent) {
    for (auto& [id, follower] : sync_.followers()) {
        follower.oldest_needed = sort_time_limit;
    }
    for (const HeldRows& rows : frames_) {
        for (const HeldPart& part : rows.parts) {
            if (part.follower != nullptr) {
                part.follower->oldest_needed = std::min(part.follower->oldest_needed, part.own_least);
            }
        }
    }
    sync_.forget(sent);
}

}  // namespace weir::devices
