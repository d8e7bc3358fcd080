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

}  // namespace weir
