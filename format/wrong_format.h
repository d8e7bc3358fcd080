#pragma once

#include <cstdint>

#include "core/options/units.h"

namespace weir::format {

/// A part of a board's data.
struct InputShare {
    std::uint64_t datagrams = 0;
    ByteCount bytes = 0;
};

/// Whether a format has framed less than half of at least 100 datagrams, or of at least 64 KiB.
inline bool is_wrong_format(InputShare framed, InputShare unframed) {
    constexpr std::uint64_t fewest_datagrams = 100;
    constexpr ByteCount fewest_bytes = 64 * kib;
    return (unframed.datagrams > framed.datagrams &&
            unframed.datagrams + framed.datagrams >= fewest_datagrams) ||
           (unframed.bytes > framed.bytes && unframed.bytes + framed.bytes >= fewest_bytes);
}

}  // namespace weir::format
