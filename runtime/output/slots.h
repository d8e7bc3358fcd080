#pragma once

#include <vector>

#include "core/bytes.h"
#include "core/containers.h"
#include "core/error.h"

namespace weir::runtime {

/// The slots of a readout's pool, and who has each. All of it is the readout's private memory.
class Slots {
public:
    Slots(ByteSpan memory, std::size_t slot_size)
        : memory_(memory), slot_size_(slot_size), taken_(memory.size() / slot_size) {
        for (std::size_t slot = total(); slot-- > 0;) {
            free_.push_back(slot);
        }
    }

    std::size_t total() const { return taken_.size(); }
    std::size_t free() const { return free_.size(); }
    /// Slots that only wait for their frames to complete.
    std::size_t in_flight() const { return filled_.size(); }

    /// A free slot, or none.
    ByteSpan take() {
        if (free_.empty()) {
            return {};
        }
        const std::size_t slot = free_.back();
        free_.pop_back();
        taken_[slot] = true;
        return memory_.subspan(slot * slot_size_, slot_size_);
    }

    /// The slot is free again once every handle below the serial `until` has completed. Throws Error for
    /// memory that is no slot, or a slot that was not taken.
    void put_back(ByteSpan slot, std::uint64_t until) {
        const auto offset =
            reinterpret_cast<std::uintptr_t>(slot.data()) - reinterpret_cast<std::uintptr_t>(memory_.data());
        const std::size_t index = offset / slot_size_;
        if (offset % slot_size_ != 0 || index >= total() || !taken_[index]) {
            throw Error("the driver gave back a slot that it did not hold");
        }
        taken_[index] = false;
        filled_.push_back({index, until});
    }

    /// Every handle below `serial` has completed.
    void completed(std::uint64_t serial) {
        while (!filled_.empty() && filled_.front().until <= serial) {
            free_.push_back(filled_.front().slot);
            filled_.pop_front();
        }
    }

private:
    struct Filled {
        std::size_t slot = 0;
        std::uint64_t until = 0;
    };

    ByteSpan memory_;
    std::size_t slot_size_;
    std::vector<bool> taken_;
    /// A stack: the slot that was used last is the likeliest to be in a cache still.
    std::vector<std::size_t> free_;
    Queue<Filled> filled_;
};

}  // namespace weir::runtime
