#pragma once

#include "core/bytes.h"

namespace weir {

/// Returns the end of the copy, which may overlap the original. Use it in place of std::ranges::copy, of
/// which GCC 12 makes a loop over single bytes.
inline std::byte* copy_bytes(ByteView from, std::byte* to) {
    if (!from.empty()) {
        std::memmove(to, from.data(), from.size());
    }
    return to + from.size();
}

/// The same without overlap, for loops over frames so short that a call of memcpy costs more than the copy.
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
