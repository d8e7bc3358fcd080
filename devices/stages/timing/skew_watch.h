#pragma once

#include <array>
#include <optional>

#include "devices/stages/timing/time_axis.h"

namespace weir::devices {

/// Detects a source whose clock is far from the first source's although neither has restarted, as when one of
/// two boards was never synchronised. A source may also simply start later. A distant first frame therefore
/// only makes it a candidate, which is checked again later. Trivially copyable.
class SkewWatch {
public:
    /// One frame of a source.
    struct Sample {
        Moment time = 0;
        Moment arrival = 0;
    };

    struct Skew {
        std::uint32_t source = 0;
        std::uint32_t reference = 0;
        /// How far the source is ahead of the reference.
        Moment ahead = 0;
    };

    /// Differences of up to one second plus two slices are ignored.
    explicit SkewWatch(Moment width = 0) : smallest_(span_of(1s) + 2 * bounded(width)) {}

    /// Takes a source's first frame. A trigger channel is never the reference.
    void add(std::uint32_t source, Sample first, bool is_data, Instant time) {
        if (!reference_ && is_data) {
            reference_ = {source, first};
        } else if (count_ < candidates_.size() && (!reference_ || is_far(ahead(first, reference_->first)))) {
            candidates_[count_++] = {source, first};
        }
        due_ = reference_ && count_ != 0 ? std::min(due_, time + 1s) : never;
    }

    Instant deadline() const { return due_; }
    /// Call it after a restart, because the stage's clock then starts at 0 again.
    void restart() { due_ = due_ == never ? never : Instant{} + 1s; }

    /// Returns a skew that has not been reported yet. `latest` gives a source's latest frame, or nothing if
    /// that is in a later epoch. At the end, when `time` is `never`, it suffices that the time ranges never
    /// overlapped.
    template <class Latest>
    std::optional<Skew> check(Instant time, Latest latest) {
        for (std::size_t i = 0; i < count_ && reference_ && time >= due_; ++i) {
            const Start start = candidates_[i];
            const std::optional<Sample> own = latest(start.source);
            const std::optional<Sample> other = latest(reference_->source);
            if (!own || !other) {
                continue;
            }
            const Moment at_first = ahead(start.first, reference_->first);
            const Moment at_last = ahead(*own, *other);
            const bool constant =
                std::abs(minus(at_last, at_first)) <= std::abs(at_first) / 8 && own->time != start.first.time;
            const bool disjoint =
                (start.first.time > other->time && own->time >= start.first.time) ||
                (reference_->first.time > own->time && other->time >= reference_->first.time);
            if (is_far(at_first) && is_far(at_last) && (constant || (time == never && disjoint))) {
                candidates_[i] = candidates_[--count_];
                return Skew{start.source, reference_->source, at_first};
            }
        }
        due_ = time >= due_ ? never : due_;
        return std::nullopt;
    }

private:
    struct Start {
        std::uint32_t source = 0;
        Sample first;
    };

    static Moment ahead(Sample one, Sample other) {
        return minus(minus(one.time, one.arrival), minus(other.time, other.arrival));
    }
    bool is_far(Moment span) const { return std::abs(span) > smallest_; }

    Moment smallest_;
    std::optional<Start> reference_;
    std::array<Start, 8> candidates_{};
    std::size_t count_ = 0;
    Instant due_ = never;
};

}  // namespace weir::devices
