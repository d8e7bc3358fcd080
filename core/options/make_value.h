#pragma once

#include <functional>
#include <initializer_list>
#include <utility>

#include "core/options/value.h"

namespace weir {

/// Returns `value` with the place that its errors will name.
inline Value placed(Value value, Place place) {
    value.set_place(std::move(place));
    return value;
}

/// Text that was given with a flag, as a Value whose errors name that flag.
inline Value flag_value(std::string_view flag, std::string_view text) {
    return placed(text, {std::make_shared<const std::string>(flag)});
}

inline Value map_of(std::initializer_list<std::pair<std::string_view, Value>> entries) {
    Value map = Value::map();
    for (const auto& [key, value] : entries) {
        map.set(key, value);
    }
    return map;
}

/// A list of what `make` returns for each item.
template <class Items = std::initializer_list<Value>, class Make = std::identity>
Value list_of(const Items& items, Make make = {}) {
    Value list = Value::list();
    for (const auto& item : items) {
        list.push(std::invoke(make, item));
    }
    return list;
}

/// The member `name` of each item, as suggestion() takes them.
template <class Items, class Name>
std::vector<std::string_view> names_of(const Items& items, Name name) {
    std::vector<std::string_view> names;
    for (const auto& item : items) {
        names.emplace_back(std::invoke(name, item));
    }
    return names;
}

}  // namespace weir
