#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/bytes.h"
#include "core/shared_memory.h"
#include "transport/link/batch.h"

namespace weir::transport {

/// Allocates contiguous pieces from a range of a pool. They must be freed in the order of allocation.
class FifoSpace {
public:
    FifoSpace(ByteCount offset, ByteCount size) : offset_(offset), size_(size) {}

    /// The pool offset at which `size` bytes are free, or nothing. They are not taken yet.
    std::optional<ByteCount> find(ByteCount size) {
        const ByteCount before_wrap = size_ - head_ % size_;
        if (size > before_wrap && size <= size_) {
            if (used() == 0) {
                head_ += before_wrap;
                tail_ = head_;
            } else if (used() + before_wrap + size <= size_) {
                head_ += before_wrap;
            } else {
                return std::nullopt;
            }
        }
        return used() + size <= size_ ? std::optional(next()) : std::nullopt;
    }

    /// Where the next piece starts, if it fits before the wrap.
    ByteCount next() const { return offset_ + head_ % size_; }
    /// How many bytes are free from next() on.
    ByteCount free_in_place() const { return std::min(size_ - used(), size_ - head_ % size_); }

    void take(ByteCount size) { head_ += size; }

    /// Passing this value to release_to() frees everything taken so far.
    std::uint64_t position() const { return head_; }
    void release_to(std::uint64_t position) { tail_ = std::max(tail_, position); }

    ByteCount used() const { return head_ - tail_; }
    ByteCount size() const { return size_; }

private:
    ByteCount offset_;
    ByteCount size_;
    std::uint64_t head_ = 0;
    std::uint64_t tail_ = 0;
};

using Pool = std::shared_ptr<const SharedMemory>;

/// Creates a pool that only this mapping can write. It outlives its producer while a receiver holds it.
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
    /// The write end of one pipe for each link that the origin has crossed. While it is open, the sender on
    /// that link knows that a process may still read the pool.
    std::vector<Fd> leases;

    bool retired() const { return pool == nullptr; }

    /// `handle` must fit the pool.
    Batch view(const Handle& handle) const { return {stream, branch, pool->bytes(), handle}; }
};

}  // namespace weir::transport
