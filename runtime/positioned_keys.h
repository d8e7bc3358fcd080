#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "core/checkpoint.h"
#include "recording/position_store.h"
#include "runtime/held_keys.h"

namespace weir::runtime {

/// The keys of a sink that commits a position of its own, as the recorder commits its file offset. One record
/// holds both. The sink says only how many more frames it has stored, which are the oldest that it was given.
class PositionedKeys final : public recording::PositionStore {
public:
    /// `memory` starts out zeroed, and outlives the process.
    explicit PositionedKeys(ByteSpan memory) : checkpoint_(memory) {
        restore();
        count_.store(held_.count());
    }

    /// Call it before the sink is given the frames with these keys.
    void expect(const HeldKeys::Range& keys) {
        if (keys.count != 0) {
            given_.push_back(keys);
        }
    }
    /// The sink will never store the frames that it has not committed.
    void forget_expected() {
        const std::lock_guard lock(mutex_);
        handed_over_.clear();
        given_.clear();
    }

    HeldKeys committed() const {
        const std::lock_guard lock(mutex_);
        return held_;
    }

    /// See HeldKeys::count().
    std::uint64_t count() const { return count_.load(std::memory_order_acquire); }

    void hand_over() override {
        const std::lock_guard lock(mutex_);
        handed_over_.insert(handed_over_.end(), given_.begin(), given_.end());
        given_.clear();
    }

    ByteView last() const override {
        const ByteView record = checkpoint_.last();
        return record.empty() ? record : record.subspan(size_field, load<std::uint64_t>(record.data()));
    }

    ByteSpan spare() const override { return checkpoint_.spare().subspan(size_field); }

    void commit(std::size_t size, std::uint64_t frames) override {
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

private:
    /// A record is the position's size, the position, and the keys.
    static constexpr std::size_t size_field = sizeof(std::uint64_t);

    void restore() {
        const ByteView record = checkpoint_.last();
        held_.restore(record.empty() ? record : record.subspan(size_field + last().size()));
    }

    Checkpoint checkpoint_;
    /// The keys since the last hand_over(). Only the device's thread uses them, so expect() takes no lock.
    std::vector<HeldKeys::Range> given_;
    std::atomic<std::uint64_t> count_{0};

    /// It guards the members below, and is never held while the sink waits for its disk.
    mutable std::mutex mutex_;
    std::vector<HeldKeys::Range> handed_over_;
    HeldKeys held_;
    std::vector<Verdict::Run> fresh_;
};

}  // namespace weir::runtime
