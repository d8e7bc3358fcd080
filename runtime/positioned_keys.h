#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "core/checkpoint.h"
#include "recording/position_store.h"
#include "runtime/held_keys.h"

namespace weir::runtime {

/// The keys of a sink that commits a position of its own, as the recorder commits its file offset. One record
/// holds both. The sink says only how many more frames it has stored, which are the oldest that it was given.
class PositionedKeys final : public recording::PositionStore {
public:
    /// `memory` starts out zeroed, and outlives the process.
    explicit PositionedKeys(ByteSpan memory);

    /// Call it before the sink is given the frames with these keys.
    void expect(const HeldKeys::Range& keys) {
        if (keys.count != 0) {
            given_.push_back(keys);
        }
    }
    /// The sink will never store the frames that it has not committed.
    void forget_expected();

    HeldKeys committed() const;
    /// See HeldKeys::count().
    std::uint64_t count() const { return count_.load(std::memory_order_acquire); }

    void hand_over() override;
    ByteView last() const override;
    ByteSpan spare() const override { return checkpoint_.spare().subspan(size_field); }
    void commit(std::size_t size, std::uint64_t frames) override;

private:
    /// A record is the position's size, the position, and the keys.
    static constexpr std::size_t size_field = sizeof(std::uint64_t);

    void restore();

    Checkpoint checkpoint_;
    /// The keys since the last hand_over(). Only the device's thread uses them, so expect() takes no lock.
    std::vector<HeldKeys::Range> given_;
    std::atomic<std::uint64_t> count_{0};

    /// It guards the members below, and is never held while the sink waits for its disk.
    mutable std::mutex mutex_;
    std::vector<HeldKeys::Range> handed_over_;
    HeldKeys held_;
    std::vector<Verdict::Run> fresh_;
};

}  // namespace weir::runtime
