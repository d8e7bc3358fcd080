#pragma once

#include <functional>
#include <queue>

#include "runtime/holding_stage.h"

namespace weir::runtime {

/// Whether the node runs a deterministic replay.
bool is_deterministic(const DeviceContext& context);

/// Hands a holding stage's input frames on, each stream in number order. A frame may overtake others through
/// a `push` worker or a resend. It then waits until they have arrived or completed elsewhere. Frames of the
/// second input never wait for that.
class FrameOrder {
public:
    /// `again` means that the frame had been handed on before the stage restarted.
    using Receiver = std::function<void(const HeldFrame& frame, bool again)>;

    struct Settings {
        /// The longest that a frame waits for those before it.
        Duration grace{};
        /// Once a gap has stayed open, as behind a filter, its stream does not wait until a frame comes late.
        bool learns_gaps = false;
    };

    FrameOrder(const DeviceContext& context, const HoldingHost& host, Settings settings, Receiver receiver);

    /// As HoldingStage::add(). It may call the receiver, for this frame and others.
    void add(const HeldFrame& frame, bool restored);
    /// Hands on the frames that have waited long enough, and returns whether any had. `never` hands on all.
    bool step(Instant time);
    Instant deadline() const;

    void save(Packer& state) const;
    void restore(Unpacker& state);

private:
    struct Later {
        bool operator()(const HeldFrame* one, const HeldFrame* other) const {
            return one->number > other->number;
        }
    };

    struct Lane {
        std::optional<bool> side;
        /// See Settings::learns_gaps.
        bool has_gaps = false;
        /// One more than the highest number handed on.
        std::uint64_t next = 0;
        std::uint64_t floor = 0;
        std::priority_queue<const HeldFrame*, std::vector<const HeldFrame*>, Later> waiting;
    };

    Lane& lane_of(const HeldFrame& frame);
    Instant due(const Lane& lane) const;
    void advance(Lane& lane, Instant time);
    void hand_on(Lane& lane, const HeldFrame& frame, bool again);

    const HoldingHost& host_;
    Settings settings_;
    Receiver receiver_;
    std::vector<Lane> lanes_;
    std::size_t waiting_ = 0;
};

}  // namespace weir::runtime
