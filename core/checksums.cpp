#include "core/checksums.h"

#include <isa-l/crc.h>

#include <algorithm>

namespace weir {

std::uint32_t crc32c(ByteView data, std::uint32_t before) {
    std::uint32_t state = ~before;
    while (!data.empty()) {
        // ISA-L takes an int for the length, and a pointer that it only reads.
        const std::size_t size = std::min<std::size_t>(data.size(), gib);
        auto* bytes = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(data.data()));
        state = ::crc32_iscsi(bytes, static_cast<int>(size), state);
        data = data.subspan(size);
    }
    return ~state;
}

}  // namespace weir
