#pragma once

#include <cstdint>

namespace weir::format {

/// The interval between a source's frames, in ticks of the board's clock. It is learnt from frames with
/// consecutive numbers.
class FramePace {
public:
    /// The fast path of take(). Does nothing and returns false unless the interval is like the earlier ones.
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

    /// Whether the latest intervals were all about equal, and not 0. A single pause does not change this.
    bool is_steady() const {
        // Random triggers may give a short streak by chance, so demand a longer one if the jitter is high.
        return first_ != 0 && intervals_ >= (jitter_ <= first_ / 16 ? least_steady : 3 * least_steady);
    }
    /// Whether a steady board has paused before. If so, a time without frames does not prove a loss.
    bool has_paused() const { return has_paused_; }
    /// Whether too few intervals have come to say if the board is steady.
    bool is_new() const { return earlier_intervals_ + intervals_ < 2 * least_steady && !is_steady(); }

    /// The steady interval, or else the mean of all.
    double mean() const;
    /// For a steady board: how many intervals fit into that many ticks.
    double intervals_in(std::int64_t ticks) const { return static_cast<double>(ticks) / mean(); }
    /// For a steady board: by how much a result of intervals_in() may be off.
    double uncertainty(double intervals) const;
    /// For a steady board: whether all intervals are equal, and `ticks` is a multiple of them. It is false
    /// for a coarse clock, where that would prove nothing.
    bool is_whole(std::int64_t ticks) const {
        return jitter_ == 0 && first_ >= 64 && ticks > 0 && static_cast<std::uint64_t>(ticks) % first_ == 0;
    }

    static constexpr std::uint64_t least_steady = 8;

private:
    /// The intervals that take_usual() accepts.
    std::uint64_t usual_from_ = 0;
    std::uint64_t usual_count_ = 0;
    /// The current streak of similar intervals: sum, count, first value and largest deviation from it.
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

/// The number of frames in a second, for a counter that restarts every second. It is learnt from the
/// counter's last value in each second. For a triggered board that varies, so the length stays unknown.
class SecondLength {
public:
    /// Records that a second ended after `end` frames, and that `skipped` whole seconds then had none.
    /// Returns true if the board has changed its rate, so that earlier seconds say nothing about losses.
    bool learn(std::uint64_t end, std::uint64_t skipped);

    /// The longest second so far.
    std::uint64_t frames() const { return frames_; }
    /// Whether a clear majority of seconds had that length.
    bool is_known() const { return full_ >= short_ + 2; }
    /// Whether a simple majority did. That must suffice at the end of a stream.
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
