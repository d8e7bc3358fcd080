#include "transport/link/batch_copy.h"

#include <algorithm>

#include "core/copy.h"

namespace weir::transport {

ByteCount copy_size(const Batch& batch) {
    const bool table = batch.handle().kind == HandleKind::table;
    return round_up(batch.bytes() + (table ? batch.size() * sizeof(FrameEntry) : 0), sizeof(FrameEntry));
}

Handle copy_batch(const Batch& batch, ByteSpan pool, ByteCount offset) {
    Handle copy = batch.handle();
    copy.offset = offset;
    if (batch.is_note() || batch.is_packed()) {
        copy_bytes(batch.note(), pool.data() + offset);
        return copy;
    }
    copy.stride = copy.length;
    const bool table = copy.kind == HandleKind::table;
    ByteCount next = offset + (table ? batch.size() * sizeof(FrameEntry) : 0);
    const ByteCount end = next + batch.bytes();
    for (std::uint32_t i = 0; i < batch.size(); ++i) {
        ByteView frame = batch.frame(i);
        // Stay inside the reserved space, even if the table's rows add up to more than the handle says.
        frame = frame.first(std::min<ByteCount>(frame.size(), end - next));
        copy_bytes(frame, pool.data() + next);
        if (table) {
            const auto delay = static_cast<std::uint32_t>(batch.arrival(i) - copy.arrival);
            store(pool.data() + offset + i * sizeof(FrameEntry),
                  FrameEntry{next, static_cast<std::uint32_t>(frame.size()), delay});
        }
        next += frame.size();
    }
    return copy;
}

}  // namespace weir::transport
