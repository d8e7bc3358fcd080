#include "runtime/holding/plan.h"

#include <fmt/core.h>

#include "core/options/units.h"

namespace weir::runtime {
namespace {

constexpr ByteCount usual_buffer = 128 * mib;
constexpr ByteCount usual_pool = 32 * mib;
constexpr std::size_t fewest_slots = 6;

}  // namespace

Option holding_buffer_option() {
    return {
        .name = "buffer",
        .kind = OptionKind::size,
        .help =
            "Memory for the frames that wait, at 64 bytes more each. By default 128 MiB, or what they need.",
        .most = 1024 * gib};
}

HoldingPlan plan_holding_stage(const Value& options, const Product& product,
                               std::span<const Upstream> upstream) {
    ByteCount slot = 0;
    for (const Upstream& source : upstream) {
        slot = std::max(slot, source.slot_size);
    }
    if (product.longest > gib) {
        options.fail(
            fmt::format("it would make frames of {}, and the limit is 1 GiB", size_text(product.longest)));
    }
    HoldingPlan plan{.reserve = FrameStore::room_for(slot)};
    plan.pool.format = product.format.value_or(format::Format());
    plan.pool.longest = product.kind == Product::Kind::passed ? slot : product.longest;
    plan.pool.slot_size = round_up(std::max(plan.pool.longest, mib), page_size);
    plan.pool.slots = std::max<std::size_t>(fewest_slots, usual_pool / plan.pool.slot_size);

    const ByteCount least = 2 * plan.reserve + product.holds;
    const Value& stated = options["buffer"];
    if (!stated.is_null() && stated.as_size() < least) {
        stated.fail(fmt::format("a buffer of {} is too small: what must wait and the next input need {} KiB",
                                size_text(stated.as_size()), least / kib + 1));
    }
    plan.buffer =
        round_up(stated.is_null() ? std::max(usual_buffer, 2 * least) : stated.as_size(), page_size);
    return plan;
}

}  // namespace weir::runtime
