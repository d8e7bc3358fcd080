#include "transport/link/pool.h"

namespace weir::transport {

Pool make_pool(std::string_view label, ByteCount size, SharedMemory::Pages pages) {
    SharedMemory memory = SharedMemory::create("pool-" + std::string(label), size, pages);
    memory.seal_writes();
    return std::make_shared<const SharedMemory>(std::move(memory));
}

Pool open_pool(Fd fd) {
    return std::make_shared<const SharedMemory>(
        SharedMemory::open(std::move(fd), SharedMemory::Access::read));
}

}  // namespace weir::transport
