#pragma once

#include "core/bytes.h"

namespace weir {

/// Copies bytes, which may overlap, and returns the end of the copy. Use it instead of std::ranges::copy,
/// which GCC 12 compiles to a byte-by-byte loop.
inline std::byte* copy_bytes(ByteView from, std::byte* to) {
    if (!from.empty()) {
        std::memmove(to, from.data(), from.size());
    }
    return to + from.size();
}

/// Like copy_bytes(), but the ranges must not overlap. It avoids a call to memcpy for very short frames.
inline std::byte* copy_short(ByteView from, std::byte* to) {
    constexpr std::size_t half = 16;
    if (from.size() < half || from.size() > 2 * half) {
        return copy_bytes(from, to);
    }
    std::memcpy(to, from.data(), half);
    std::memcpy(to + from.size() - half, from.data() + from.size() - half, half);
    return to + from.size();
}

}  // namespace weir
