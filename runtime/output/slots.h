#pragma once

#include <vector>

#include "core/bytes.h"
#include "core/containers.h"

namespace weir::runtime {

/// The slots of a readout's pool, and who has each. All of it is the readout's private memory.
class Slots {
public:
    Slots(ByteSpan memory, std::size_t slot_size);

    std::size_t total() const { return taken_.size(); }
    std::size_t free() const { return free_.size(); }
    /// Slots that only wait for their frames to complete.
    std::size_t in_flight() const { return filled_.size(); }

    /// A free slot, or none.
    ByteSpan take();

    /// The slot is free again once every handle below the serial `until` has completed. Throws Error for
    /// memory that is no slot, or a slot that was not taken.
    void put_back(ByteSpan slot, std::uint64_t until);

    /// Every handle below `serial` has completed.
    void completed(std::uint64_t serial);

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
