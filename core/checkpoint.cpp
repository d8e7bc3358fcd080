#include "core/checkpoint.h"

#include <algorithm>

namespace weir {

Checkpoint::Checkpoint(ByteSpan memory)
    : head_(reinterpret_cast<Head*>(memory.data())),
      halves_(memory.subspan(cache_line)),
      room_(halves_.size() / 2 / cache_line * cache_line) {}

ByteView Checkpoint::record(std::uint64_t commit) const {
    const std::size_t size = head_->sizes[commit % 2].load(std::memory_order_relaxed);
    return half(commit).first(std::min(size, room_));
}

void Checkpoint::commit(std::size_t size) {
    const std::uint64_t next = commits() + 1;
    head_->sizes[next % 2].store(size, std::memory_order_relaxed);
    // If we die before this store, the previous record stays valid.
    head_->commits.store(next, std::memory_order_release);
    // A reader must see this commit before any write into the half that has just become spare.
    std::atomic_thread_fence(std::memory_order_release);
}

std::uint64_t Checkpoint::read(std::vector<std::byte>& copy) const {
    for (;;) {
        const std::uint64_t seen = commits();
        const ByteView bytes = record(seen);
        copy.assign(bytes.begin(), bytes.end());
        std::atomic_thread_fence(std::memory_order_acquire);
        if (seen == head_->commits.load(std::memory_order_relaxed)) {
            return seen;
        }
    }
}

}  // namespace weir
