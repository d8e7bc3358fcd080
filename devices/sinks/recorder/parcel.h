#pragma once

#include "recording/chunk_buffer.h"
#include "runtime/held_keys.h"

namespace weir {

/// What the device's thread hands to the writing thread in one go.
struct Parcel {
    /// Frames that were added to the chunk at `offset`.
    struct Entry {
        HeldKeys::Range keys;
        std::size_t offset;
    };

    /// A batch that went into the parcel, or whose frames were held already.
    struct Taken {
        Receipt receipt;
        HeldKeys::Range keys;
    };

    ChunkBuffer buffer;
    /// The buffer's content, once it is handed over.
    ByteView chunks;
    /// In the order of the chunks.
    std::vector<Entry> entries;
    /// To complete once this parcel is written. Those before it are written by then, so the receipt of a
    /// resend never overtakes the write of its original.
    std::vector<Taken> receipts;
};

}  // namespace weir
