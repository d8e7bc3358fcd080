#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weir::transport {

/// One CBOR item, as libcbor's streaming calls read and write it. The members of a list or a map follow it.
struct CborItem {
    /// `end` closes a list or a map of indefinite length. `other` is a tag, a string of indefinite length or
    /// damage.
    enum class Kind : std::uint8_t { null, flag, count, negative, real, text, bytes, list, map, end, other };

    Kind kind = Kind::other;
    /// A flag, a count, a length, the bits of a double, or for a negative integer -1 minus its value.
    std::uint64_t number = 0;
    /// The content of a text or of bytes.
    std::string_view text;
    bool indefinite = false;
};

/// Takes an item off the front of `rest`, and points into it. Returns nothing if `rest` ends inside the item.
std::optional<CborItem> take_cbor(std::string_view& rest);

/// Appends an item of definite length. A real takes 4 bytes if that loses nothing.
void put_cbor(std::string& out, const CborItem& item);

}  // namespace weir::transport
