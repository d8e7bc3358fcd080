#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "core/value.h"

namespace weir {

/// An unsigned integer inside a frame's header.
class Field {
public:
    /// `frame` points to at least the format's header.
    std::uint64_t read(const std::byte* frame) const;
};

/// How to find a board's frames and count them. Immutable, and cheap to copy.
class Format {
public:
    /// What ends a frame.
    enum class Length { fixed, field, datagram, transfer, trailer, any };

    /// `description` is a preset's name or a map; null is `raw`. Throws UsageError with the place.
    static Format parse(const Value& description);

    /// The description with no preset left in it, in one canonical form that parse() reads back.
    const Value& description() const;

    Length length() const;
    /// No frame is shorter.
    std::size_t header() const;
    /// No frame is longer: the fixed length, or what the length field and `max_length` allow.
    ByteCount longest() const;
    /// Whether the user chose longest(), by a fixed length or by `max_length`.
    bool longest_is_stated() const;

    bool has_sequence() const;
    /// The names of the `source` fields, in the order of SourceCounts::id.
    const std::vector<std::string>& source_names() const;
    /// The `source` or `fields` entry of that name, or nullptr.
    const Field* field(std::string_view name) const;
    std::vector<std::string_view> field_names() const;
};

std::vector<std::string_view> preset_names();

}  // namespace weir
