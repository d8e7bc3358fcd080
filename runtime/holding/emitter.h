#pragma once

#include "runtime/holding_stage.h"
#include "runtime/output/publisher.h"

namespace weir::runtime {

/// Puts what a holding stage sends into its pool, and gives it to the publisher.
class Emitter {
public:
    /// With `singly`, each frame gets a handle of its own, so that no handle depends on when there was room.
    Emitter(Publisher& publisher, bool singly) : publisher_(publisher), singly_(singly) {}

    /// See HoldingHost. The frame is counted by the next call of anything here, when it has been filled.
    ByteSpan emit(std::size_t size, WallTime arrival);
    bool pass(const HeldFrame& frame);
    /// Call it after each step.
    void settle();

    /// The bytes that copy_in() can take next, as up to `frames` frames: at least `least`, or none.
    ByteCount make_room(ByteCount least, std::size_t frames);
    ByteView copy_in(ByteView bytes);

    /// Every frame of the stream below `floor` has been decided.
    void decided_below(std::uint16_t stream, std::uint64_t floor);
    /// Raises the floors whose frames have completed.
    void raise_floors();

    std::size_t free_slots() const;

private:
    struct Floor {
        std::uint64_t serial = 0;
        std::uint16_t stream = 0;
        std::uint64_t floor = 0;
    };

    ByteSpan room(std::size_t size);

    Publisher& publisher_;
    bool singly_;
    ByteSpan slot_;
    std::size_t filled_ = 0;
    ByteSpan unsettled_;
    WallTime arrival_ = 0;
    Queue<Floor> floors_;
    std::vector<std::uint64_t> decided_;
};

}  // namespace weir::runtime
