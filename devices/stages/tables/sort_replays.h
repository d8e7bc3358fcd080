#pragma once

#include <deque>

#include "devices/stages/tables/sort_held.h"

namespace weir::devices {

/// Keeps replays in step. Files are read as fast as they can be, so the file of a quiet board runs ahead of
/// that of a busy one. This holds such a readout back, and lets its frames outstay later ones of the others.
///
/// It is on only if `sort` has several readouts and all of them replay files, since a live board may not be
/// able to wait. Nothing of it is saved.
class SortReplays {
public:
    /// All must outlive this. A readout that is silent for `timeout` holds no other back.
    SortReplays(const runtime::DeviceContext& context, const SortPlan& plan, runtime::HoldingHost& host,
                const std::deque<HeldRows>& frames, Duration timeout);

    bool is_on() const { return !replays_.empty(); }

    /// The frames of one lane are let go in the order in which they came. Each replay is a lane. Otherwise
    /// there is only one.
    std::size_t lanes() const { return is_on() ? replays_.size() : 1; }
    std::size_t lane_of(const HeldRows& rows) const { return is_on() ? rows.readout : 0; }

    void hear(const HeldRows& rows);
    /// Whether the frames take so much room that a readout may have to wait.
    bool is_crowded(ByteCount held) const { return is_on() && held > host_.capacity() / 4; }
    /// Holds back the readouts that are far ahead of another, and lets the others go on.
    void update_holds(Instant time);

    /// The first frames of each lane, chosen by the times of their hits, that together have over `bytes`.
    std::vector<const HeldRows*> earliest_frames(ByteCount bytes) const;

private:
    struct Replay {
        /// Its place among the node's devices.
        std::size_t device = 0;
        /// On the stage's clock.
        Instant heard{};
        /// When it last sent or was seen to run, on the real clock.
        Instant active = now();
        /// A typical hit of its latest frame, on its board's own clock.
        SortStamp latest;
        const ClockSync::Follower* follower = nullptr;
        bool is_held = false;
    };

    runtime::HoldingHost& host_;
    const std::deque<HeldRows>& frames_;
    Duration timeout_;
    /// By readout.
    std::vector<Replay> replays_;
};

}  // namespace weir::devices
