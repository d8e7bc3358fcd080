#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>

namespace weir {

static_assert(std::endian::native == std::endian::little, "shared and stored layouts are little-endian");

using ByteView = std::span<const std::byte>;
using ByteSpan = std::span<std::byte>;
using ByteCount = std::uint64_t;

inline constexpr ByteCount kib = 1024;
inline constexpr ByteCount mib = 1024 * kib;
inline constexpr ByteCount gib = 1024 * mib;
inline constexpr std::size_t cache_line = 64;
inline constexpr std::size_t page_size = 4096;

constexpr ByteCount round_up(ByteCount size, ByteCount unit) {
    return (size + unit - 1) / unit * unit;
}

/// Reads a T from memory of any alignment.
template <class T>
T load(const std::byte* from) {
    static_assert(std::is_trivially_copyable_v<T>);
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

/// Writes a T to memory of any alignment.
template <class T>
void store(std::byte* to, const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    std::memcpy(to, &value, sizeof value);
}

template <class T>
ByteView bytes_of(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    return {reinterpret_cast<const std::byte*>(&value), sizeof value};
}

inline ByteView text_bytes(std::string_view text) {
    return {reinterpret_cast<const std::byte*>(text.data()), text.size()};
}

inline std::string_view bytes_text(ByteView bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace weir
