#include "core/options/value.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace weir {

void Place::fail(std::string_view message) const {
    if (!file) {
        throw UsageError(std::string(message));
    }
    if (line == 0) {
        throw UsageError(fmt::format("{}: {}", *file, message));
    }
    throw UsageError(fmt::format("{}:{}:{}: {}", *file, line, column, message));
}

Value::Value() = default;
Value::Value(bool flag) : kind_(Kind::flag), count_(flag ? 1 : 0) {}
Value::Value(double number) : kind_(Kind::number), number_(number) {}
Value::Value(std::string text) : kind_(Kind::text), text_(std::move(text)) {}
Value::Value(std::string_view text) : Value(std::string(text)) {}
Value::Value(const char* text) : Value(std::string(text)) {}
Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value::~Value() = default;

// Both assignments take the source out first, since it may be a part of this value: `v = v["key"]`.
Value& Value::operator=(const Value& other) {
    return *this = Value(other);
}

Value& Value::operator=(Value&& other) noexcept {
    Value taken(std::move(other));
    kind_ = taken.kind_;
    count_ = taken.count_;
    number_ = taken.number_;
    text_ = std::move(taken.text_);
    items_ = std::move(taken.items_);
    entries_ = std::move(taken.entries_);
    place_ = std::move(taken.place_);
    return *this;
}

Value Value::list() {
    Value value;
    value.kind_ = Kind::list;
    return value;
}

Value Value::map() {
    Value value;
    value.kind_ = Kind::map;
    return value;
}

void Value::set_count(std::uint64_t count) {
    kind_ = Kind::count;
    count_ = count;
}

const Value& Value::operator[](std::string_view key) const {
    static const Value absent;
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    return found != entries_.end() ? found->value : absent;
}

bool Value::has(std::string_view key) const {
    return std::ranges::find(entries_, key, &Entry::key) != entries_.end();
}

const std::vector<Value::Entry>& Value::entries() const {
    if (!is_map() && !is_null()) {
        fail("expected keys with values, but found " + describe());
    }
    return entries_;
}

std::span<const Value> Value::items() const {
    if (is_list() || is_null()) {
        return items_;
    }
    return {this, 1};
}

Value& Value::set(std::string_view key, Value value) {
    if (Value* stored = find(key)) {
        return *stored = std::move(value);
    }
    return append({std::string(key), value.place(), std::move(value)});
}

Value& Value::append(Entry entry) {
    if (!is_map() && !is_null()) {
        fail("expected keys with values, but found " + describe());
    }
    kind_ = Kind::map;
    return entries_.emplace_back(std::move(entry)).value;
}

Value* Value::find(std::string_view key) {
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    return found != entries_.end() ? &found->value : nullptr;
}

Value* Value::item(std::size_t index) {
    return index < items_.size() ? &items_[index] : nullptr;
}

void Value::erase(std::string_view key) {
    std::erase_if(entries_, [gone = std::string(key)](const Entry& entry) { return entry.key == gone; });
}

Value& Value::push(Value item) {
    if (!is_list() && !is_null()) {
        fail("expected a list, but found " + describe());
    }
    kind_ = Kind::list;
    return items_.emplace_back(std::move(item));
}

std::string Value::scalar(std::string_view wanted) const {
    switch (kind_) {
        case Kind::flag:
            return count_ != 0 ? "true" : "false";
        case Kind::count:
            return std::to_string(count_);
        case Kind::number:
            return fmt::format("{}", number_);
        case Kind::text:
            return text_;
        default:
            fail(fmt::format("expected {}, but found {}", wanted, describe()));
    }
}

std::string Value::as_text() const {
    return scalar("text");
}

bool Value::as_flag() const {
    const std::string word = lower_case(trimmed(scalar("true or false")));
    if (word == "true" || word == "yes" || word == "on") {
        return true;
    }
    if (word != "false" && word != "no" && word != "off") {
        fail("expected true or false, but found " + describe());
    }
    return false;
}

std::string Value::describe() const {
    switch (kind_) {
        case Kind::null:
            return "nothing";
        case Kind::list:
            return "a list";
        case Kind::map:
            return "a map";
        default:
            return in_quotes(as_text());
    }
}

void Value::fail(std::string_view message) const {
    place_.fail(message);
}

}  // namespace weir
