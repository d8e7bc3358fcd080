#pragma once

#include <cstdint>

#include "core/bytes.h"

namespace weir {

/// The CRC-32C (Castagnoli) of `data`. To continue a checksum, pass the earlier result as `before`.
std::uint32_t crc32c(ByteView data, std::uint32_t before = 0);

/// Mixes two words into one that looks random, the same on every host (the SplitMix64 finaliser).
constexpr std::uint64_t mix(std::uint64_t seed, std::uint64_t value) {
    std::uint64_t word = seed + (value + 1) * 0x9e3779b97f4a7c15U;
    word = (word ^ (word >> 30U)) * 0xbf58476d1ce4e5b9U;
    word = (word ^ (word >> 27U)) * 0x94d049bb133111ebU;
    return word ^ (word >> 31U);
}

}  // namespace weir
