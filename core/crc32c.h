#pragma once

#include "core/bytes.h"

namespace weir {

/// The CRC-32C (Castagnoli) of `data`. To go on from earlier bytes, pass their result as `before`.
std::uint32_t crc32c(ByteView data, std::uint32_t before = 0);

}  // namespace weir
