#pragma once

#include "core/options/options.h"
#include "format/format.h"

namespace weir::format {

/// The keys of a format description. The reader and the JSON Schema for editors both take them from here.
const Schema& format_keys_schema();

/// The keys of one field in `source` or `fields`.
const Schema& field_keys_schema();

/// The keys of one entry of `state`, and of one of `clocks`.
const Schema& state_keys_schema();
const Schema& clock_keys_schema();

/// For editors: the keys that the steps of a layout may have, with the commonest types of number.
const Schema& step_keys_schema();

/// One map of a format description. Each value read through it is validated and added to canonical() in a
/// standard spelling. Errors throw UsageError with the place and the key.
class Section {
public:
    /// `given` and `keys` must outlive this. `path` is its key, such as "time.coarse", or empty for the whole
    /// description.
    Section(const Value& given, std::string path, const Schema& keys);

    /// The map under a required key.
    Section section(std::string_view key) const;
    /// One item of the list under `key`.
    Section item(std::string_view key, const Value& given) const;

    /// A key with a null value is absent.
    bool has(std::string_view key) const { return !given_[key].is_null(); }
    const Value& operator[](std::string_view key) const { return given_[key]; }
    const Value& given() const { return given_; }
    const Value& required(std::string_view key) const;
    /// Whichever of the two keys is there. Both, or neither, is an error.
    std::string_view either(std::string_view one, std::string_view other) const;

    /// A required key, whose value must be one of its choices.
    std::string choice(std::string_view key);
    std::uint64_t count(std::string_view key, std::uint64_t least, std::uint64_t most);
    ByteCount size(std::string_view key, ByteCount least, ByteCount most);
    /// Reads `offset`, `size` and `bits`.
    Field::Position position(std::size_t header);
    /// Reads pairs of hex digits, with optional spaces and 0x prefixes.
    std::vector<std::byte> hex(std::string_view key) const;

    void put(std::string_view key, Value value) { canonical_.set(key, std::move(value)); }
    void put_hex(std::string_view key, ByteView bytes);
    /// Leaves a key out of canonical() if it only states the default.
    void omit_if(bool is_default, std::string_view key);
    const Value& canonical() const { return canonical_; }

    /// `complaint` follows the key's name: "must be at least 1".
    [[noreturn]] void fail(std::string_view key, std::string_view complaint) const;
    /// `complaint` follows this section's name.
    [[noreturn]] void fail(std::string_view complaint) const;

private:
    const Option& option(std::string_view key) const;
    std::string path_to(std::string_view key) const;
    std::string name() const;
    std::uint64_t bounded(std::string_view key, std::uint64_t value, std::uint64_t least, std::uint64_t most);
    void read_bits(Field::Position& position);

    const Value& given_;
    std::string path_;
    const Schema& keys_;
    Value canonical_ = Value::map();
};

/// The type of an array's elements.
struct Dtype {
    /// As numpy writes it: "<u2", "|u1".
    std::string text;
    std::size_t size = 1;
};

/// Reads "uint16", "u2" or ">u2". The first two are in `order`. Throws UsageError.
Dtype read_dtype(const Value& given, ByteOrder order);

/// The bytes in an array of that shape. Throws UsageError unless they are between 1 and 1 GiB.
ByteCount array_size(const Value& shape, const Dtype& dtype);

/// Reads the required key `rate`, as ticks a second.
double read_tick_rate(Section& section);

}  // namespace weir::format
