#pragma once

#include <memory>
#include <vector>

#include "core/shared_memory.h"
#include "transport/link/batch.h"

namespace weir {

using Pool = std::shared_ptr<const SharedMemory>;

/// Memory that only this mapping can ever write. It outlives its producer for as long as a
/// receiver holds it.
Pool make_pool(std::string_view label, ByteCount size,
               SharedMemory::Pages pages = SharedMemory::Pages::prefaulted);

/// Maps another process's pool, to read.
Pool open_pool(Fd fd);

/// All that a receiver needs to read one stream's handles from one pool.
struct Origin {
    StreamInfo stream;
    std::uint64_t branch = 0;
    /// Null once the origin is retired.
    Pool pool;
    /// The write ends of one pipe for each link that the origin has crossed. While one is open, the sender on
    /// that link knows that somebody may still read the pool.
    std::vector<Fd> leases;

    bool retired() const { return pool == nullptr; }

    /// `handle` must fit the pool.
    Batch view(const Handle& handle) const { return {stream, branch, pool->bytes(), handle}; }
};

}  // namespace weir
