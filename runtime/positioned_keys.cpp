#include "runtime/positioned_keys.h"

namespace weir::runtime {

PositionedKeys::PositionedKeys(ByteSpan memory) : checkpoint_(memory) {
    restore();
    count_.store(held_.count());
}

void PositionedKeys::restore() {
    const ByteView record = checkpoint_.last();
    held_.restore(record.empty() ? record : record.subspan(size_field + last().size()));
}

ByteView PositionedKeys::last() const {
    const ByteView record = checkpoint_.last();
    return record.empty() ? record : record.subspan(size_field, load<std::uint64_t>(record.data()));
}

HeldKeys PositionedKeys::committed() const {
    const std::lock_guard lock(mutex_);
    return held_;
}

void PositionedKeys::hand_over() {
    const std::lock_guard lock(mutex_);
    handed_over_.insert(handed_over_.end(), given_.begin(), given_.end());
    given_.clear();
}

void PositionedKeys::forget_expected() {
    const std::lock_guard lock(mutex_);
    handed_over_.clear();
    given_.clear();
}

void PositionedKeys::commit(std::size_t size, std::uint64_t frames) {
    const std::lock_guard lock(mutex_);
    auto next = handed_over_.begin();
    for (; next != handed_over_.end() && next->count <= frames; ++next) {
        held_.add(*next, fresh_);
        frames -= next->count;
    }
    // The commit may end in the middle of a batch.
    const auto part = static_cast<std::uint32_t>(next != handed_over_.end() ? frames : 0);
    if (part != 0) {
        held_.add({next->stream, next->branch, next->floor, next->first, part}, fresh_);
    }
    try {
        store(checkpoint_.spare().data(), std::uint64_t{size});
        checkpoint_.commit(size_field + size + held_.save(spare().subspan(size)));
    } catch (const Error&) {
        restore();
        throw;
    }
    if (part != 0) {
        next->first += part;
        next->count -= part;
    }
    handed_over_.erase(handed_over_.begin(), next);
    count_.store(held_.count(), std::memory_order_release);
}

}  // namespace weir::runtime
