#pragma once

#include <vector>

#include "devices/device.h"

namespace weir {

/// The keys that a sink holds, by stream and branch. All below a stream's floor count as held and take no
/// room, so the set grows with the frames in flight and not with the run.
class HeldKeys {
public:
    /// Adds the batch's keys and raises the floor to the batch's. Replaces `fresh` with the runs of frames
    /// that were not held before.
    void add(const Batch& batch, std::vector<Verdict::Run>& fresh);

    /// How many keys were ever fresh.
    std::uint64_t count() const;

    /// Writes the whole set and returns its size. Throws Error if `out` is too small.
    std::size_t save(ByteSpan out) const;
    /// Reads what save() wrote; nothing is the empty set.
    void restore(ByteView saved);
};

}  // namespace weir
