#pragma once

#include <cstdint>

#include "core/bytes.h"

namespace weir::recording {

/// Keeps a writer's position, such as its file offset, for the writer's successor. The position is opaque to
/// the store. Its owner commits the identities of the stored frames in the same step, so that after a death
/// the two always agree.
class PositionStore {
public:
    virtual ~PositionStore() = default;

    /// Lets commit() cover all the frames that the writer has been given so far. Call it from the thread that
    /// gives them. The other calls may come from one other thread.
    virtual void hand_over() = 0;

    /// The position of the last commit. It is empty before the first.
    virtual ByteView last() const = 0;
    /// Where to write the next position.
    virtual ByteSpan spare() const = 0;
    /// Makes the first `size` bytes of spare() the position, and counts the next `frames` frames as stored.
    /// An unframed note counts as one frame, and any other note as none. If it throws, nothing has changed.
    virtual void commit(std::size_t size, std::uint64_t frames) = 0;
};

}  // namespace weir::recording
