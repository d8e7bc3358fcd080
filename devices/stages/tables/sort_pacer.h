#pragma once

#include <deque>

#include "devices/stages/tables/sort_held.h"

namespace weir::devices {

/// Decides how far the hits that `sort` holds may go out. It makes the followers' maps reach that far.
///
/// Each function that returns goals gives, by output table, the last time that may go.
class SortPacer {
public:
    struct Settings {
        Duration delay{};
        Duration timeout{};
    };

    /// All must outlive this. `unpaired` counts the followers' pulses that found no partner.
    SortPacer(const SortPlan& plan, Settings settings, SortBoards& boards, ClockSync& sync,
              const std::deque<HeldRows>& frames, std::uint64_t& unpaired);

    /// A frame has brought these hits, of which `least` is the earliest that is not late.
    void hear(const HeldPart& part, SortStamp least, Instant time);
    /// Pairs the pulses that have come, without waiting for `delay`.
    void pair_at_once();

    /// When goals_in_time() is next worth calling.
    Instant deadline() const { return deadline_; }
    /// As far as all boards that are not silent have come.
    std::vector<SortStamp> goals_in_time(Instant time);
    /// As far as the hits of these frames reach. Unless the input has ended, those that lie far
    /// ahead of most others are left out, since they would make the others late.
    std::vector<SortStamp> goals_to_free(std::span<const HeldRows* const> frames, bool has_ended);

    /// Drops the pulses that are not needed now that the hits up to `sent` have gone.
    void forget(SortStamp sent);

private:
    /// `mark_of` says up to where a board's pulses have all come.
    template <class MarkOf>
    void pair_pulses(MarkOf mark_of);
    /// The first `most` held hits of a follower and of its leader.
    PulseMap::HitTimes hit_times(const ClockSync::Follower& follower, std::size_t most) const;
    void extend_overdue(Instant time);
    /// The latest time that the board can be believed to have reached in that epoch.
    std::int64_t credible(const SortBoard& board, std::int64_t epoch) const;
    SortStamp credible_in(std::size_t table) const;
    /// A time that few of the hits of a table, or of all tables, lie beyond. Nothing for under `fewest` hits.
    std::optional<SortStamp> bulk_end(std::optional<std::size_t> table, std::size_t fewest) const;
    ClockSync::Follower* follower_of(const SortBoard& board, std::int64_t epoch) const;

    const SortPlan& plan_;
    Settings settings_;
    /// One second, in the unit of `time`.
    std::int64_t second_;
    SortBoards& boards_;
    ClockSync& sync_;
    const std::deque<HeldRows>& frames_;
    std::uint64_t& unpaired_;
    Instant deadline_ = never;
    Instant last_heard_{};
};

}  // namespace weir::devices
