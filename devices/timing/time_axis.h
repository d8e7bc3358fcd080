#pragma once

#include <vector>

#include "devices/collector.h"

namespace weir {

/// A place on the axis that all of a stage's inputs share, in nanoseconds.
using Moment = std::int64_t;

/// Moments are taken modulo 2^63, into the 146 years either side of 0. So adding a window or an offset to
/// one never overflows.
inline constexpr Moment moment_limit = Moment{1} << 62U;
/// The most that a key may add to a moment.
inline constexpr Duration longest_span = 24h * 365 * 100;

/// Turns the timestamps of one stream into moments, counting the wraps of its counter.
///
/// A timestamp means the moment nearest to its frame's anchor. Anchors follow the stream's time, each holds
/// from one frame number to the next anchor's, and none goes while a frame that uses it is kept. So a frame
/// has the same moment whenever it is asked for. All sources of the stream share the anchors: those that
/// start on either side of a wrap agree, and so does one that was silent for many.
class TimeAxis {
public:
    /// Without a `stamp`, a frame's time is its arrival.
    TimeAxis(const Timestamp* stamp, Duration offset);

    /// Moves the anchors for a frame with a higher number than any before it. The first anchor is as near
    /// as it can be to `others`, the time that the other streams have reached.
    void follow(const Kept& frame, std::optional<Moment> others);
    /// Drops all anchors. No frame may be held.
    void start_over() { anchors_.clear(); }

    /// These three need a call of follow() before them.
    Moment moment_of(const Kept& frame) const;
    void hold(const Kept& frame);
    void let_go(const Kept& frame);

    /// A successor must hold() each kept frame again.
    void save(Packer& state) const;
    void restore(Unpacker& state);

private:
    using Wide = __int128;

    struct Anchor {
        Wide ticks;
        /// What the counter shows then.
        Wide phase;
        std::uint64_t first_frame;
        std::uint64_t holders;
    };

    Wide phase_of(const Kept& frame) const;
    Wide distance(Wide from, Wide to) const;
    Wide nanoseconds(Wide ticks) const;
    Wide ticks_in(Wide time) const;
    std::size_t anchor_of(const Kept& frame) const;
    void add_anchor(Wide ticks, const Kept& frame);

    std::optional<Compound> counter_;
    Duration offset_;
    /// A tick is numerator_ / denominator_ nanoseconds.
    std::int64_t numerator_ = 1;
    std::int64_t denominator_ = 1;
    /// In ticks. 0 for a counter that outlasts the axis, which needs no anchors.
    Wide period_ = 0;
    std::vector<Anchor> anchors_;
    WallTime last_arrival_ = 0;
};

}  // namespace weir
