#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "core/checkpoint.h"
#include "devices/stages/tables/sort_match.h"
#include "devices/stages/tables/sort_plan.h"

namespace weir::devices {

/// Maps one board's time onto that of the board which it follows, through the pulses that both have seen.
///
/// The map is a line from each pair of pulses to the next. It is final up to the last pair, or as far as
/// extend() has drawn the last line on.
class PulseMap {
public:
    /// The pulses of the board that is followed.
    struct Leader {
        /// In rising order.
        std::span<const std::int64_t> pulses;
        /// No pulse up to this time is still to come.
        std::int64_t settled = 0;
        /// Nothing is to be waited for, so the first pair is chosen from the pulses that there are.
        bool is_final = false;
        /// The first of `pulses` is the first that the board has seen.
        bool has_first = true;
    };

    /// Both rise.
    struct HitTimes {
        std::vector<std::int64_t> own;
        std::vector<std::int64_t> leader;
    };
    /// Gives the times of each board's first hits, up to that many.
    using ReadHits = std::function<HitTimes(std::size_t most)>;

    /// `jitter` is how far a pulse may lie from where it is expected, apart from drift. With `is_aligned`,
    /// the user has said that the clocks agree to within half the time between two pulses.
    PulseMap(std::int64_t jitter, bool is_aligned) : jitter_(jitter), is_aligned_(is_aligned) {}

    void add_pulse(std::int64_t own);
    /// Pairs the board's pulses up to `settled`. Returns how many of them the leader has not seen.
    std::uint64_t pair(std::int64_t settled, const Leader& leader, const ReadHits& read_hits);
    /// Makes the map final up to `own`, at the last known drift. It does nothing before the first pair.
    void extend(std::int64_t own);
    /// The same, up to a time of the leader's.
    void cover(std::int64_t common);

    /// The last time for which the map is final.
    std::optional<std::int64_t> reach() const;
    /// `own` is at most reach().
    std::int64_t map(std::int64_t own) const;
    /// Like map(), but for any time. There must be a pair.
    std::int64_t estimate(std::int64_t own) const;
    /// Whether a pulse up to this time has yet to be paired.
    bool has_pulse_by(std::int64_t own) const { return !pulses_.empty() && pulses_.front() <= own; }
    bool has_pair() const { return state_.pairs != 0; }

    /// Drops the parts of the map that no time from `own` on needs.
    void forget_before(std::int64_t own);

    void save(Packer& state) const;
    void restore(Unpacker& state);

private:
    using Knot = PulsePair;

    /// The map follows the line through two knots, from the end of the segment before up to `end`.
    struct Segment {
        Knot from;
        Knot to;
        std::int64_t end = 0;
    };

    struct State {
        /// The last pair, and the one before it.
        Knot last;
        Knot earlier;
        std::uint64_t pairs = 0;
        /// 1 if the board's first pulses were dropped before any had found a partner.
        std::uint64_t lost_first = 0;
    };

    static std::int64_t along(const Knot& from, const Knot& to, std::int64_t own);
    /// The difference of the clocks at the start, or nothing if the pulses do not show it yet.
    std::optional<std::int64_t> first_offset(std::int64_t settled, const Leader& leader) const;
    /// The first pair, if the hits show another than the `offset` that the pulses alone suggest.
    std::optional<Knot> pair_by_hits(std::optional<std::int64_t> offset, std::int64_t settled,
                                     const Leader& leader, const ReadHits& read_hits);
    /// The line through the last two pairs. After the first pair, it has no drift.
    Segment last_line(std::int64_t end) const;
    std::int64_t predict(std::int64_t own) const;
    void add_pair(Knot pair);

    std::int64_t jitter_;
    bool is_aligned_;
    State state_;
    std::uint64_t searches_ = 0;
    /// The board's pulses that are not paired yet, in rising order.
    std::vector<std::int64_t> pulses_;
    std::vector<Segment> segments_;
    /// The segment that map() used last.
    mutable std::size_t recent_ = 0;
};

/// A time on the common axis. Each restart of the clocks begins an epoch, and earlier epochs go first.
struct SortStamp {
    std::int64_t epoch = 0;
    std::int64_t time = INT64_MIN;

    auto operator<=>(const SortStamp&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// The pulses of the boards that are followed, and the maps of those that follow them.
class ClockSync {
public:
    /// One board in one epoch.
    struct Id {
        std::uint64_t rule = 0;
        std::int64_t epoch = 0;
        BoardKey board;

        auto operator<=>(const Id&) const = default;  // NOLINT(modernize-use-nullptr)
    };

    struct Follower {
        Id id;
        PulseMap map;
        // The caller sets the rest before pair() and forget(), and it is not saved.
        /// Up to where its own pulses have all come, and those of its leader, each on that board's clock.
        std::int64_t settled = 0;
        std::int64_t leader_settled = 0;
        std::int64_t oldest_needed = 0;
        /// Its hits have waited for a pulse for as long as they may.
        bool is_overdue = false;
    };

    /// `plan` must outlive this.
    explicit ClockSync(const SortPlan& plan) : plan_(plan) {}

    /// It is added if it is new, and stays where it is.
    Follower& follower(const Id& id);
    /// The same for a board, or null if it follows under no rule.
    Follower* follower_of(std::optional<std::size_t> rule, std::int64_t epoch, const BoardKey& board) {
        return rule ? &follower({*rule, epoch, board}) : nullptr;
    }
    std::map<Id, Follower>& followers() { return followers_; }

    void add_leader_pulse(std::size_t rule, SortStamp pulse);
    /// Pairs the follower's pulses up to Follower::settled, and returns how many had no partner.
    std::uint64_t pair(Follower& follower, const PulseMap::ReadHits& read_hits);
    /// Drops what is not needed now that the hits up to `sent` have gone.
    void forget(SortStamp sent);

    void save(Packer& state) const;
    void restore(Unpacker& state);

private:
    struct LeaderPulses {
        std::vector<std::int64_t> times;
        bool has_first = true;
    };

    const SortPlan& plan_;
    /// An Id here names no board.
    std::map<Id, LeaderPulses> leaders_;
    std::map<Id, Follower> followers_;
};

}  // namespace weir::devices
