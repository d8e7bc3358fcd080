#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/options/value.h"

namespace weir {

enum class OptionKind {
    text,
    /// A relative path is resolved against the configuration file's folder.
    path,
    flag,
    count,
    number,
    size,
    duration,
    /// A frame or byte rate, or one of `choices`.
    rate,
    choice,
    /// A map with the keys in `keys`.
    section,
    /// Any value. The code that reads the key validates it.
    any,
};

/// One configuration key. Validation, help and the reference page all come from these.
struct Option {
    std::string_view name;
    OptionKind kind = OptionKind::text;
    /// One sentence for the user.
    std::string_view help;
    /// The value when the key is absent, as the user would write it. Empty for none.
    std::string_view fallback;
    bool required = false;
    /// Whether the key takes a list. A single value counts as a list of one.
    bool many = false;
    /// Bounds of a count, a size in bytes or a duration in nanoseconds.
    std::uint64_t least = 0;
    std::uint64_t most = UINT64_MAX;
    std::vector<std::string_view> choices;
    std::vector<Option> keys;
};

using Schema = std::vector<Option>;

/// Validates `given`, which is a map or null. Returns it with fallbacks filled in and paths resolved against
/// `folder`. An absent section is added only if it has fallbacks and no required key. The function is
/// idempotent. `where` names the map in messages, as in "device 'disk'". Throws UsageError.
Value apply_schema(const Schema& schema, const Value& given, std::string_view where,
                   const std::string& folder);

/// Returns the index of given["type"] in `types`. Throws UsageError.
std::size_t find_type(const Value& given, std::span<const std::string_view> types, std::string_view where);

/// The same, for a list of pointers to things with a `name`.
template <class Type>
const Type& find_type(const Value& given, const std::vector<const Type*>& types, std::string_view where) {
    std::vector<std::string_view> names;
    for (const Type* type : types) {
        names.push_back(type->name);
    }
    return *types[find_type(given, names, where)];
}

/// Formats Option::least or Option::most in the unit of `kind`.
std::string bound_text(OptionKind kind, std::uint64_t bound);

/// Resolves `path` against `folder`, or against the current directory if `folder` is empty. A leading `~/`
/// means the home folder.
std::string absolute_path(std::string_view path, const std::string& folder);

/// " (did you mean 'directory'?)" for the nearest of `valid`, or a list of them all when none is near.
std::string suggestion(std::string_view wrong, std::span<const std::string_view> valid);

}  // namespace weir
