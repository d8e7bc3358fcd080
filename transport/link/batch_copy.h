#pragma once

#include "transport/link/batch.h"

namespace weir::transport {

/// The bytes that copy_batch() needs; a multiple of 16.
ByteCount copy_size(const Batch& batch);

/// Copies a batch's frames, and its table or note, to `offset` in `pool`, and returns the copy's handle.
Handle copy_batch(const Batch& batch, ByteSpan pool, ByteCount offset);

}  // namespace weir::transport
