#pragma once

#include <array>
#include <map>
#include <mutex>
#include <optional>

#include "transport/channel/message.h"
#include "transport/link/pool.h"

namespace weir::transport::shmem {

/// The pool that a device's shmem sockets send from. Blocks come back in any order. Any thread may use it:
/// its bookkeeping and its lock are in private memory.
class ShmemArena {
public:
    struct Abandon {
        void operator()(ShmemArena* arena) const { arena->abandon(); }
    };
    /// The arena lives on after its owner until the last of its parts has gone.
    using Owner = std::unique_ptr<ShmemArena, Abandon>;

    static Owner create(ByteCount size);

    /// Returns nothing if there is no room. `size` must not be 0.
    std::optional<Part> allocate(std::size_t size);

    /// Whether the part keeps memory of this arena alive, and so can be sent as it is.
    bool holds(const Part& part) const {
        return part.owner() != nullptr && part.size() != 0 && offset_of(part) < size();
    }
    std::uint64_t offset_of(const Part& part) const {
        return reinterpret_cast<std::uintptr_t>(part.bytes().data()) -
               reinterpret_cast<std::uintptr_t>(pool_->bytes().data());
    }

    const Pool& pool() const { return pool_; }
    ByteCount size() const { return pool_->bytes().size(); }
    ByteCount free_bytes() const { return size() - used_.load(std::memory_order_relaxed); }

    /// Keeps parts that a former peer may still read, until `lease` reaches end-of-file.
    void quarantine(Fd lease, std::vector<Part> parts);
    /// Frees the quarantined parts whose lease has ended. If none is quarantined, it makes no system call.
    void sweep();

private:
    class Block;
    struct Quarantined {
        Fd lease;
        std::vector<Part> parts;
    };

    explicit ShmemArena(ByteCount size);
    ~ShmemArena();

    void abandon();
    void take_back(Block* block);
    Block* carve(ByteCount size);
    void merge_spares();

    Pool pool_;
    std::mutex mutex_;
    /// For each size class, a list of the blocks that have come back.
    std::array<Block*, 128> spares_{};
    /// The sizes of the ranges that belong to no block, by offset.
    std::map<ByteCount, ByteCount> gaps_;
    std::atomic<ByteCount> used_{0};
    bool abandoned_ = false;

    std::mutex quarantine_mutex_;
    std::vector<Quarantined> quarantined_;
};

}  // namespace weir::transport::shmem
