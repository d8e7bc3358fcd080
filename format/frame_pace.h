#pragma once

#include <cstdint>

namespace weir::format {

/// How many ticks of the board's clock lie between one frame of a source and the next. It is learnt from
/// frames whose numbers follow one another.
class FramePace {
public:
    /// The short way to learn an interval like those before it. Returns false, having done nothing, for any
    /// other.
    bool take_usual(std::uint64_t interval) {
        if (interval - usual_from_ >= usual_count_) {
            return false;
        }
        span_ += interval;
        ++intervals_;
        return true;
    }

    /// Learns any interval. It is negative where the clock went back.
    void take(std::int64_t interval);

    /// Whether the latest intervals were all about the same, and not 0. A pause does not end that.
    bool is_steady() const {
        // Random triggers may give a short streak by chance, but not a close one.
        return first_ != 0 && intervals_ >= (jitter_ <= first_ / 16 ? least_steady : 3 * least_steady);
    }
    /// Whether a steady board has paused before, so that time without frames proves no loss.
    bool has_paused() const { return has_paused_; }
    /// Whether too few intervals have come to say if the board is steady.
    bool is_new() const { return earlier_intervals_ + intervals_ < 2 * least_steady && !is_steady(); }

    /// The steady interval, or else the mean of all.
    double mean() const;
    /// For a steady board: how many intervals fit into that many ticks.
    double intervals_in(std::int64_t ticks) const { return static_cast<double>(ticks) / mean(); }
    /// For a steady board: by how much a result of intervals_in() may be off.
    double uncertainty(double intervals) const;
    /// For a steady board: whether its intervals are all equal, and that many ticks are a whole number of
    /// them. With a coarse clock that would prove nothing.
    bool is_whole(std::int64_t ticks) const {
        return jitter_ == 0 && first_ >= 64 && ticks > 0 && static_cast<std::uint64_t>(ticks) % first_ == 0;
    }

    static constexpr std::uint64_t least_steady = 8;

private:
    /// The intervals that take_usual() accepts.
    std::uint64_t usual_from_ = 0;
    std::uint64_t usual_count_ = 0;
    /// The streak of like intervals: their sum and number, the first, and the furthest that any is from that.
    std::uint64_t span_ = 0;
    std::uint64_t intervals_ = 0;
    std::uint64_t first_ = 0;
    std::uint64_t jitter_ = 0;
    /// The sum and the number of all other intervals.
    double earlier_span_ = 0;
    std::uint64_t earlier_intervals_ = 0;
    /// How many intervals in a row have not fitted the streak, and whether the last of them was longer.
    std::uint32_t misfits_ = 0;
    bool was_longer_ = false;
    bool has_paused_ = false;
};

/// How many frames a second holds, for a counter that restarts with each. It is learnt from where the seconds
/// end. The seconds of a triggered board end anywhere, so their length never becomes known.
class SecondLength {
public:
    /// A second ended after `end` frames, and the next frame came `skipped` whole seconds after it. Returns
    /// true if the board has changed its rate, so that the seconds before say nothing about a loss.
    bool learn(std::uint64_t end, std::uint64_t skipped);

    /// The longest second so far.
    std::uint64_t frames() const { return frames_; }
    /// Whether clearly most seconds were that long.
    bool is_known() const { return full_ >= short_ + 2; }
    /// Whether most were. That has to do at the end of a stream.
    bool is_likely() const { return full_ > short_; }

private:
    std::uint64_t frames_ = 0;
    std::uint64_t full_ = 0;
    std::uint64_t short_ = 0;
    /// Where the last second ended, and how many in a row have ended there.
    std::uint64_t last_end_ = 0;
    std::uint64_t alike_ = 0;
};

}  // namespace weir::format
