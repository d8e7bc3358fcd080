#include "readout/read_log.h"

#include "core/error.h"
#include "readout/board.h"

namespace weir::readout {

ReadLog::ReadLog(ByteSpan memory, ByteSpan scratch, std::uint32_t generation,
                 const std::map<std::uint32_t, transport::Pool>& earlier_pools)
    : checkpoint_(memory.first(page_size)),
      state_(memory.subspan(page_size)),
      scratch_(scratch),
      generation_(generation) {
    if (const std::optional<std::uint32_t> owner = last().generation;
        owner && earlier_pools.contains(*owner)) {
        earlier_ = earlier_pools.at(*owner);
    }
}

std::byte* ReadLog::map_pages(ByteSpan memory) {
    for (std::size_t offset = 0; offset < memory.size(); offset += page_size) {
        volatile std::byte& first = memory[offset];
        const std::byte value = first;
        first = value;
    }
    return memory.data();
}

void ReadLog::begin(const Intake& intake, ByteView room, std::size_t stride) {
    Read read{.unit = intake.progress().delivered, .stride = stride};
    if (!room.empty()) {
        read.offset = static_cast<std::uint64_t>(room.data() - intake.pool().data());
        read.generation = generation_;
    }
    store(checkpoint_.spare().data(), read);
    checkpoint_.commit(sizeof read);
    earlier_.reset();
}

ReadLog::Read ReadLog::last() const {
    return reads() == 0 ? Read() : load<Read>(checkpoint_.last().data());
}

ByteView ReadLog::earlier(std::uint64_t offset, std::uint64_t length) const {
    if (length == 0) {
        return {};
    }
    const ByteView pool = earlier_pool();
    if (offset > pool.size() || length > pool.size() - offset) {
        throw Error("the log of reads names a pool that is gone");
    }
    return pool.subspan(offset, length);
}

}  // namespace weir::readout
