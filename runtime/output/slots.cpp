#include "runtime/output/slots.h"

#include "core/error.h"

namespace weir::runtime {

Slots::Slots(ByteSpan memory, std::size_t slot_size)
    : memory_(memory), slot_size_(slot_size), taken_(memory.size() / slot_size) {
    for (std::size_t slot = total(); slot-- > 0;) {
        free_.push_back(slot);
    }
}

ByteSpan Slots::take() {
    if (free_.empty()) {
        return {};
    }
    const std::size_t slot = free_.back();
    free_.pop_back();
    taken_[slot] = true;
    return memory_.subspan(slot * slot_size_, slot_size_);
}

void Slots::put_back(ByteSpan slot, std::uint64_t until) {
    const auto offset =
        reinterpret_cast<std::uintptr_t>(slot.data()) - reinterpret_cast<std::uintptr_t>(memory_.data());
    const std::size_t index = offset / slot_size_;
    if (offset % slot_size_ != 0 || index >= total() || !taken_[index]) {
        throw Error("the driver gave back a slot that it did not hold");
    }
    taken_[index] = false;
    filled_.push_back({index, until});
}

void Slots::completed(std::uint64_t serial) {
    while (!filled_.empty() && filled_.front().until <= serial) {
        free_.push_back(filled_.front().slot);
        filled_.pop_front();
    }
}

}  // namespace weir::runtime
