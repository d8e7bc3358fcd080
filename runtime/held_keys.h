#pragma once

#include <array>
#include <vector>

#include "core/checkpoint.h"
#include "runtime/device.h"

namespace weir::runtime {

/// The keys that a sink holds, by stream and branch. All below a stream's floor count as held and take no
/// room, so the set grows with the frames in flight and not with the run.
class HeldKeys {
public:
    /// The keys on this branch are not those of frames, so count() leaves them out.
    static constexpr std::uint64_t uncounted = UINT64_MAX;

    /// The keys of one batch.
    struct Range {
        std::uint64_t stream;
        std::uint64_t branch;
        std::uint64_t floor;
        std::uint64_t first;
        std::uint32_t count;
    };

    /// A note has no keys, except that an unframed note has one on the branch `uncounted`.
    static Range range_of(const transport::Batch& batch);

    /// Adds the batch's keys and raises the floor to the batch's. Replaces `fresh` with the runs of frames
    /// that were not held before.
    void add(const transport::Batch& batch, std::vector<Verdict::Run>& fresh);
    void add(const Range& keys, std::vector<Verdict::Run>& fresh);

    /// How many keys were ever fresh, less those of frames that were dropped after all.
    std::uint64_t count() const { return count_; }
    void discount(std::uint64_t dropped) { count_ -= dropped; }

    /// Writes the whole set and returns its size. Throws Error if `out` is too small.
    std::size_t save(ByteSpan out) const;
    /// Reads what save() wrote; nothing is the empty set.
    void restore(ByteView saved);

private:
    static constexpr std::uint64_t block_keys = 4096;

    /// A bit for each key from `first`, a multiple of block_keys, on.
    struct Block {
        std::uint64_t first;
        std::array<std::uint64_t, block_keys / 64> bits;
    };

    struct Lane {
        std::uint64_t stream;
        std::uint64_t branch;
        /// Keys that come in order only raise this.
        std::uint64_t floor;
        /// Sorted. Only blocks with a key in them exist.
        std::vector<Block> blocks;

        Block& block_of(std::uint64_t key);
        void raise_floor(std::uint64_t to);
    };

    Lane& lane_of(const Range& keys);

    std::vector<Lane> lanes_;
    std::uint64_t count_ = 0;
};

/// The distinct keys that the end of a branch has had, kept from one of its processes to the next.
class CommittedKeys {
public:
    /// `memory` starts out zeroed, and outlives the process.
    explicit CommittedKeys(ByteSpan memory) : checkpoint_(memory) { held_.restore(checkpoint_.last()); }

    /// Returns the runs of frames that are no resends, valid until the next call.
    std::span<const Verdict::Run> add(const transport::Batch& batch) {
        held_.add(batch, fresh_);
        return fresh_;
    }

    void add(const HeldKeys::Range& keys) { held_.add(keys, fresh_); }
    void discount(std::uint64_t dropped) { held_.discount(dropped); }
    const HeldKeys& held() const { return held_; }

    /// Call it before the batches complete. Death before it: they come again, and count then. Death after it:
    /// they come again, and are known.
    void commit() { checkpoint_.commit(held_.save(checkpoint_.spare())); }

    std::uint64_t count() const { return held_.count(); }

private:
    Checkpoint checkpoint_;
    HeldKeys held_;
    std::vector<Verdict::Run> fresh_;
};

}  // namespace weir::runtime
