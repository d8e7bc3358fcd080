#include "format/frame_pace.h"

#include <algorithm>
#include <cmath>

namespace weir::format {
namespace {

/// One wild timestamp spoils two intervals, and must not end a streak.
constexpr std::uint32_t most_misfits = 2;

}  // namespace

void FramePace::take(std::int64_t interval) {
    const auto ticks = static_cast<std::uint64_t>(std::max<std::int64_t>(interval, 0));
    const std::uint64_t off = std::max(ticks, first_) - std::min(ticks, first_);
    if (intervals_ != 0 && interval >= 0 && off <= first_ / 4) {
        has_paused_ = has_paused_ || (misfits_ == 1 && was_longer_);
        jitter_ = std::max(jitter_, off);
    } else if (is_steady() && misfits_ < most_misfits) {
        ++misfits_;
        was_longer_ = ticks > first_;
        usual_count_ = 0;
        return;
    } else {
        earlier_span_ += static_cast<double>(span_);
        earlier_intervals_ += intervals_;
        span_ = intervals_ = jitter_ = 0;
        first_ = ticks;
    }
    misfits_ = 0;
    span_ += ticks;
    ++intervals_;
    usual_from_ = first_ - jitter_;
    usual_count_ = 2 * jitter_ + 1;
}

double FramePace::mean() const {
    if (is_steady()) {
        return static_cast<double>(span_) / static_cast<double>(intervals_);
    }
    return (earlier_span_ + static_cast<double>(span_)) /
           static_cast<double>(std::max<std::uint64_t>(earlier_intervals_ + intervals_, 1));
}

double FramePace::uncertainty(double intervals) const {
    // Each timestamp is off by the jitter and a tick of rounding. The mean spreads that over the streak.
    const double error = static_cast<double>(jitter_ + 1) / mean();
    return error * (1 + std::abs(intervals) / static_cast<double>(intervals_));
}

namespace {

/// This many consecutive seconds of another length mean a new rate.
constexpr std::uint64_t seconds_of_new_rate = 8;
/// This many consecutive seconds that are short by the same number of frames are not a random loss.
constexpr std::uint64_t seconds_of_doubt = 3;
/// A board with fewer frames a second than this, which skips seconds, is most likely triggered.
constexpr std::uint64_t few_frames = 3;
/// The votes of past seconds are capped here, so that a change in the board shows soon.
constexpr std::uint64_t most_votes = 16;

}  // namespace

bool SecondLength::learn(std::uint64_t end, std::uint64_t skipped) {
    alike_ = end == last_end_ && skipped == 0 ? alike_ + 1 : 1;
    last_end_ = end;
    if (alike_ == seconds_of_new_rate && (end < frames_ || !is_known())) {
        frames_ = end;
        full_ = alike_;
        short_ = 0;
        return true;
    }
    if (end > frames_) {
        frames_ = end;
        short_ += full_;
        full_ = 0;
    }
    if (skipped != 0 && frames_ < few_frames) {
        ++short_;
    } else if (end == frames_) {
        ++full_;
    } else if (skipped == 0) {
        ++short_;
        full_ = alike_ >= seconds_of_doubt ? 0 : full_;
    }
    if (full_ > most_votes) {
        full_ = most_votes;
        short_ -= std::min<std::uint64_t>(short_, 1);
    } else if (short_ > most_votes) {
        short_ = most_votes;
        full_ -= std::min<std::uint64_t>(full_, 1);
    }
    return false;
}

}  // namespace weir::format
