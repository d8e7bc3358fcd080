#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "core/clock.h"

namespace weir {

/// Where a value was written. `file` may also name a flag, such as "--set"; `line` is then 0.
struct Place {
    std::shared_ptr<const std::string> file;
    std::uint32_t line = 0;
    std::uint32_t column = 0;

    bool is_flag() const { return file && line == 0; }
    /// Throws UsageError("FILE:LINE:COLUMN: MESSAGE").
    [[noreturn]] void fail(std::string_view message) const;
};

/// A rate in frames or bytes per second.
struct Rate {
    enum class Of { frames, bytes };
    Of of = Of::frames;
    double per_second = 0;
};

/// A tree of maps, lists and scalars. It holds parsed configuration, and data to be written as JSON.
///
/// A scalar from YAML is always text, so that the key's type decides how it is read: `as_count()` accepts 16,
/// "16", 0x10 and 1.6e1 alike. Every `as_` call throws UsageError, with the place, if the value does not fit.
class Value {
public:
    enum class Kind { null, flag, count, number, text, list, map };
    struct Entry;

    Value();
    Value(bool flag);
    template <std::unsigned_integral Count>
    requires(!std::same_as<Count, bool>) Value(Count count) : Value() { set_count(count); }
    Value(double number);
    Value(std::string text);
    Value(std::string_view text);
    Value(const char* text);
    static Value list();
    static Value map();

    // These are out of line because inlining them at every use dominates the build time.
    Value(const Value&);
    Value(Value&&) noexcept;
    Value& operator=(const Value&);
    Value& operator=(Value&&) noexcept;
    ~Value();

    Kind kind() const { return kind_; }
    bool is_null() const { return kind_ == Kind::null; }
    bool is_list() const { return kind_ == Kind::list; }
    bool is_map() const { return kind_ == Kind::map; }
    bool is_scalar() const { return !is_null() && !is_list() && !is_map(); }

    /// A map's value for `key`. Null if the key is absent or this is not a map.
    const Value& operator[](std::string_view key) const;
    /// Whether the key is there, even with a null value.
    bool has(std::string_view key) const;
    /// A map's entries in the order written. Null has none, and any other kind throws UsageError.
    const std::vector<Entry>& entries() const;
    /// A list's items. Null has none, and any other value counts as a list of one.
    std::span<const Value> items() const;

    /// Adds or replaces a key, and returns the stored value. Null becomes a map.
    Value& set(std::string_view key, Value value);
    /// Adds a key that is known to be new, in constant time.
    Value& append(Entry entry);
    /// The stored value, or nullptr.
    Value* find(std::string_view key);
    /// The stored item of a list, or nullptr.
    Value* item(std::size_t index);
    void erase(std::string_view key);
    /// Appends an item, and returns the stored value. Null becomes a list.
    Value& push(Value item);

    std::string as_text() const;
    bool as_flag() const;
    std::uint64_t as_count() const;
    double as_number() const;
    /// `64MiB`, `1.5 GB`, or a bare number of bytes.
    ByteCount as_size() const;
    /// `250 ms`, `10 min`.
    Duration as_duration() const;
    /// `10 kHz`, `1.5 GB/s`, `10 Gbit/s`.
    Rate as_rate() const;

    /// For messages: "'12 apples'", "a list", "nothing".
    std::string describe() const;

    const Place& place() const { return place_; }
    void set_place(Place place) { place_ = std::move(place); }
    /// Throws UsageError("FILE:LINE:COLUMN: MESSAGE").
    [[noreturn]] void fail(std::string_view message) const;

private:
    void set_count(std::uint64_t count);
    /// The text of a scalar. Any other kind throws a UsageError that says `wanted` was expected.
    std::string scalar(std::string_view wanted) const;

    Kind kind_ = Kind::null;
    std::uint64_t count_ = 0;
    double number_ = 0;
    std::string text_;
    std::vector<Value> items_;
    std::vector<Entry> entries_;
    Place place_;
};

struct Value::Entry {
    std::string key;
    Place key_place;
    Value value;
};

/// With `indent` 0 the result is one line. Bytes that are not UTF-8 become U+FFFD.
std::string to_json(const Value& value, int indent = 0);

/// Reads what to_json() wrote. Throws Error for anything else, also when it nests too deeply.
Value parse_json(std::string_view text);

}  // namespace weir
