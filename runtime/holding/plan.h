#pragma once

#include "runtime/control.h"
#include "runtime/holding/frame_store.h"
#include "runtime/output/pool_plan.h"

namespace weir::runtime {

/// A holding stage's memory, with every default worked out.
struct HoldingPlan {
    /// The pool for what it sends.
    PoolPlan pool;
    /// The size of the ring of held frames.
    ByteCount buffer = 0;
    /// The room in it that the largest input handle needs.
    ByteCount reserve = 0;

    ByteCount memory() const { return pool.memory() + buffer; }
};

/// Throws UsageError, with the place, for a `buffer` that is too small.
HoldingPlan plan_holding_stage(const Value& options, const Product& product,
                               std::span<const Upstream> upstream);

}  // namespace weir::runtime
