#pragma once

#include "core/checkpoint.h"
#include "runtime/held_keys.h"

namespace weir {

/// The distinct keys that the end of a branch has had, kept from one of its processes to the next.
class CommittedKeys {
public:
    /// `memory` is DeviceContext::memory.
    explicit CommittedKeys(ByteSpan memory) : checkpoint_(memory) { held_.restore(checkpoint_.last()); }

    /// Returns the runs of frames that are no resends, valid until the next call.
    std::span<const Verdict::Run> add(const Batch& batch) {
        held_.add(batch, fresh_);
        return fresh_;
    }

    void add(const HeldKeys::Range& keys) { held_.add(keys, fresh_); }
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

}  // namespace weir
