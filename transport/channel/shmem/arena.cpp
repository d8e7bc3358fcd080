#include "transport/channel/shmem/arena.h"

#include <poll.h>

#include <algorithm>

namespace weir::transport::shmem {
namespace {

/// A handle has 32 bits for a size.
constexpr ByteCount max_block = 2 * gib;

/// Whole cache lines, in four steps to each doubling.
ByteCount block_size(ByteCount size) {
    const ByteCount step = std::max<ByteCount>(std::bit_floor(size) / 4, cache_line);
    return (size + step - 1) & ~(step - 1);
}

std::size_t size_class(ByteCount block) {
    const auto power = static_cast<std::size_t>(std::bit_width(block)) - 1;
    return power * 4 + ((block >> (power - 2)) & 3U);
}

}  // namespace

class ShmemArena::Block final : public PartOwner {
public:
    Block(ShmemArena& arena, ByteCount start, ByteCount length)
        : offset(start), size(length), arena_(arena) {}

    const ByteCount offset;
    const ByteCount size;
    Block* next = nullptr;

private:
    void released() override { arena_.take_back(this); }

    ShmemArena& arena_;
};

ShmemArena::Owner ShmemArena::create(ByteCount size) {
    return Owner(new ShmemArena(size));
}

ShmemArena::ShmemArena(ByteCount size)
    : pool_(make_pool("channels", std::max<ByteCount>(size, page_size), SharedMemory::Pages::on_demand)) {
    gaps_.emplace(0, pool_->bytes().size());
}

ShmemArena::~ShmemArena() {
    merge_spares();
}

void ShmemArena::abandon() {
    // Nothing is allocated after this, so what former peers still read stays as it is.
    quarantined_.clear();
    std::unique_lock lock(mutex_);
    abandoned_ = true;
    if (used_ == 0) {
        lock.unlock();
        delete this;
    }
}

std::optional<Part> ShmemArena::allocate(std::size_t size) {
    if (size >= max_block) {
        return std::nullopt;
    }
    const ByteCount whole = block_size(size);
    const std::lock_guard lock(mutex_);
    Block*& spare = spares_[size_class(whole)];
    Block* block = spare;
    if (block != nullptr) {
        spare = block->next;
    } else if (whole <= free_bytes()) {
        block = carve(whole);
        if (block == nullptr) {
            merge_spares();
            block = carve(whole);
        }
    }
    if (block == nullptr) {
        return std::nullopt;
    }
    used_.store(used_.load(std::memory_order_relaxed) + whole, std::memory_order_relaxed);
    return Part(pool_->bytes().subspan(block->offset, size), block);
}

void ShmemArena::take_back(Block* block) {
    std::unique_lock lock(mutex_);
    block->next = std::exchange(spares_[size_class(block->size)], block);
    used_.store(used_.load(std::memory_order_relaxed) - block->size, std::memory_order_relaxed);
    if (abandoned_ && used_ == 0) {
        lock.unlock();
        delete this;
    }
}

ShmemArena::Block* ShmemArena::carve(ByteCount size) {
    const auto gap = std::ranges::find_if(gaps_, [size](const auto& entry) { return entry.second >= size; });
    if (gap == gaps_.end()) {
        return nullptr;
    }
    auto* block = new Block(*this, gap->first, size);
    auto rest = gaps_.extract(gap);
    if (rest.mapped() > size) {
        rest.key() += size;
        rest.mapped() -= size;
        gaps_.insert(std::move(rest));
    }
    return block;
}

void ShmemArena::merge_spares() {
    for (Block*& spare : spares_) {
        while (spare != nullptr) {
            const std::unique_ptr<Block> block(std::exchange(spare, spare->next));
            gaps_.emplace(block->offset, block->size);
        }
    }
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
        for (auto next = std::next(gap); next != gaps_.end() && next->first == gap->first + gap->second;) {
            gap->second += next->second;
            next = gaps_.erase(next);
        }
    }
}

void ShmemArena::quarantine(Fd lease, std::vector<Part> parts) {
    if (!parts.empty()) {
        const std::lock_guard lock(quarantine_mutex_);
        quarantined_.push_back({std::move(lease), std::move(parts)});
    }
}

void ShmemArena::sweep() {
    const std::lock_guard lock(quarantine_mutex_);
    std::erase_if(quarantined_, [](const Quarantined& entry) {
        pollfd lease{.fd = entry.lease.get()};
        return ::poll(&lease, 1, 0) == 1 && (lease.revents & POLLHUP) != 0;
    });
}

}  // namespace weir::transport::shmem
