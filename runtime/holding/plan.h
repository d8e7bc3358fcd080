#pragma once

#include "runtime/control.h"
#include "runtime/holding/frame_store.h"
#include "runtime/output/journal.h"
#include "runtime/output/pool_plan.h"

namespace weir::runtime {

/// A collector's memory, with every default worked out.
struct HoldingPlan {
    /// The pool for what it sends.
    PoolPlan pool;
    /// The ring of kept frames, which lies behind kept_memory_size.
    ByteCount buffer = 0;
    /// The room in it that the largest input handle needs.
    ByteCount reserve = 0;

    ByteCount memory() const { return pool.memory() + buffer; }
};

/// Throws UsageError, with the place, for a `buffer` that is too small.
HoldingPlan plan_holding_stage(const Value& options, const Product& product,
                               std::span<const Upstream> upstream);

/// A collector's part of a commit. It stands in the journal where a readout has its board's mark.
struct HoldingRecord {
    FrameStore::Bounds store;
    /// The size of the keys, counters and saved state that go with this commit.
    std::uint64_t state_size = 0;
    HoldingCounts counts;

    static HoldingRecord of(const ReadoutRecord& record) {
        return load<HoldingRecord>(record.place.mark.data());
    }
};
static_assert(sizeof(HoldingRecord) <= sizeof(DriverCursor));

}  // namespace weir::runtime
