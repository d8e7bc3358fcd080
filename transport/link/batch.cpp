#include "transport/link/batch.h"

namespace weir::transport {

Batch Batch::slice(std::uint32_t index, std::uint32_t count) const {
    if (count == handle_.count) {
        return *this;
    }
    Handle part = handle_;
    part.first += index;
    part.count = count;
    if (handle_.kind == HandleKind::uniform) {
        part.offset += std::uint64_t{index} * handle_.stride;
        part.bytes = count * handle_.length;
    } else {
        part.offset += index * sizeof(FrameEntry);
        part.bytes = 0;
        for (std::uint32_t i = index; i < index + count; ++i) {
            part.bytes += entry(i).length;
        }
    }
    return {*stream_, branch_, pool_, part};
}

}  // namespace weir::transport
