// Typed messages. Include <weir/device.h>: this file's name may change.

#pragma once

#include <weir/device_abi.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace weir::plugin {

/// A message is not what its reader expects. When a handler throws it, the message is dropped and counted,
/// and the device goes on.
class Malformed : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// A field of a typed message. Reading it as what it is not throws Malformed.
class Value {
public:
    enum class Kind { none, flag, integer, real, text, bytes, list, record };

    Value() = default;
    template <class Number>
    requires std::is_arithmetic_v<Number> Value(Number number) {
        if constexpr (std::is_floating_point_v<Number>) {
            kind_ = WEIR_VALUE_REAL;
            word_ = std::bit_cast<std::uint64_t>(static_cast<double>(number));
        } else {
            word_ = static_cast<std::uint64_t>(number);
            const bool negative = std::is_signed_v<Number> && static_cast<std::int64_t>(word_) < 0;
            const weir_value_kind integer = negative ? WEIR_VALUE_NEGATIVE : WEIR_VALUE_COUNT;
            kind_ = std::is_same_v<Number, bool> ? WEIR_VALUE_FLAG : integer;
        }
    }
    Value(std::string text) : kind_(WEIR_VALUE_TEXT), data_(std::move(text)) {}
    Value(std::string_view text) : Value(std::string(text)) {}
    Value(const char* text) : Value(std::string(text)) {}
    Value(std::span<const std::byte> bytes)
        : kind_(WEIR_VALUE_BYTES), data_(reinterpret_cast<const char*>(bytes.data()), bytes.size()) {}
    static Value list(std::vector<Value> items) {
        Value made;
        made.kind_ = WEIR_VALUE_LIST;
        made.items_ = std::move(items);
        return made;
    }

    Kind kind() const { return static_cast<Kind>(kind_ >= WEIR_VALUE_NEGATIVE ? kind_ - 1 : kind_); }
    /// Its name in the record that holds it.
    const std::string& name() const { return name_; }

    bool flag() const { return as(kind_ == WEIR_VALUE_FLAG, "true or false").word_ != 0; }
    std::uint64_t count() const { return as(kind_ == WEIR_VALUE_COUNT, "an integer from 0 up").word_; }
    std::int64_t integer() const {
        const bool fits = kind_ == WEIR_VALUE_NEGATIVE || (kind_ == WEIR_VALUE_COUNT && word_ <= INT64_MAX);
        return static_cast<std::int64_t>(as(fits, "a signed integer of 64 bits").word_);
    }
    /// An integer will do.
    double real() const {
        if (kind() == Kind::integer) {
            return kind_ == WEIR_VALUE_COUNT ? static_cast<double>(word_) : static_cast<double>(integer());
        }
        return std::bit_cast<double>(as(kind_ == WEIR_VALUE_REAL, "a number").word_);
    }
    const std::string& text() const { return as(kind_ == WEIR_VALUE_TEXT, "a text").data_; }
    std::span<const std::byte> bytes() const {
        return std::as_bytes(std::span(as(kind_ == WEIR_VALUE_BYTES, "bytes").data_));
    }
    /// A list's items, or a record's fields.
    const std::vector<Value>& items() const { return as(kind_ >= WEIR_VALUE_LIST, "a list").items_; }

    bool has(std::string_view field) const { return find(field) != items_.size(); }
    const Value& operator[](std::string_view field) const {
        const std::size_t at = find(field);
        if (at == items_.size()) {
            throw Malformed("a typed message lacks the field '" + std::string(field) + "'");
        }
        return items_[at];
    }

private:
    friend class Channel;
    friend class Record;

    const Value& as(bool fits, const char* wanted) const {
        if (!fits) {
            throw Malformed("the field '" + name_ + "' of a typed message is not " + wanted);
        }
        return *this;
    }

    std::size_t find(std::string_view field) const {
        std::size_t at = as(kind_ == WEIR_VALUE_RECORD, "a record").items_.size();
        while (at > 0 && items_[at - 1].name_ != field) {
            --at;
        }
        return at == 0 ? items_.size() : at - 1;
    }

    void write(std::vector<weir_value>& values) const {
        const std::uint64_t word = kind_ >= WEIR_VALUE_TEXT ? data_.size() + items_.size() : word_;
        values.push_back({kind_, name_.data(), name_.size(), word, data_.data()});
        for (const Value& item : items_) {
            item.write(values);
        }
    }

    void read(const weir_value*& next) {
        const weir_value& value = *next++;
        kind_ = value.kind;
        name_.assign(value.name, value.name_length);
        word_ = value.word;
        if (kind_ >= WEIR_VALUE_LIST) {
            items_.resize(word_);
        } else if (kind_ >= WEIR_VALUE_TEXT) {
            data_.assign(static_cast<const char*>(value.data), word_);
        }
        for (Value& item : items_) {
            item.read(next);
        }
    }

    std::uint64_t kind_ = WEIR_VALUE_NONE;
    std::uint64_t word_ = 0;
    std::string name_;
    std::string data_;
    std::vector<Value> items_;
};

/// A typed message: Record("reading").set("volts", 1.5). As a field of another it keeps only its fields.
class Record : public Value {
public:
    explicit Record(std::string type = {}) {
        kind_ = WEIR_VALUE_RECORD;
        name_ = std::move(type);
    }

    const std::string& type() const { return name_; }

    /// Adds or replaces a field.
    Record& set(std::string field, Value value) {
        const std::size_t at = find(field);
        value.name_ = std::move(field);
        (at == items_.size() ? items_.emplace_back() : items_[at]) = std::move(value);
        return *this;
    }
};

}  // namespace weir::plugin
