#include "core/options/options.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <numeric>

#include "core/error.h"
#include "core/options/make_value.h"
#include "core/options/units.h"
#include "core/options/yaml.h"
#include "core/text.h"

namespace weir {
namespace {

/// The edit distance, where swapping two adjacent letters counts as one edit.
std::size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<std::size_t> older(b.size() + 1);
    std::vector<std::size_t> above(b.size() + 1);
    std::vector<std::size_t> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (std::size_t i = 1; i <= a.size(); ++i) {
        older.swap(above);
        above.swap(row);
        row[0] = i;
        for (std::size_t j = 1; j <= b.size(); ++j) {
            row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                row[j] = std::min(row[j], older[j - 2] + 1);
            }
        }
    }
    return row[b.size()];
}

void check_bounds(const Option& option, const Value& value, std::uint64_t amount) {
    if (amount < option.least || amount > option.most) {
        const bool low = amount < option.least;
        value.fail(fmt::format("expected at {} {}, but found {}", low ? "least" : "most",
                               bound_text(option.kind, low ? option.least : option.most), value.describe()));
    }
}

/// The choice that `value` names, in any case, or nullptr.
const std::string_view* find_choice(const Option& option, const Value& value) {
    const std::string word = lower_case(trimmed(value.as_text()));
    const auto found = std::find_if(option.choices.begin(), option.choices.end(),
                                    [&word](std::string_view choice) { return lower_case(choice) == word; });
    return found == option.choices.end() ? nullptr : &*found;
}

std::string read_path(const Value& value, const std::string& folder) {
    const std::string text = value.as_text();
    if (text.empty() || text.find('\0') != std::string::npos) {
        value.fail("expected a path, but found " + value.describe());
    }
    std::string path = absolute_path(text, value.place().is_flag() ? std::string() : folder);
    if (!is_utf8(path)) {
        // The configuration is stored and passed on as JSON, which would turn this into another path.
        value.fail(fmt::format("the path {} is not valid UTF-8", in_quotes(path)));
    }
    return path;
}

Value read_word_or_rate(const Option& option, const Value& value) {
    if (const std::string_view* choice = find_choice(option, value)) {
        return *choice;
    }
    const bool has_digit = value.as_text().find_first_of("0123456789") != std::string::npos;
    if (option.kind == OptionKind::choice || (!has_digit && !option.choices.empty())) {
        value.fail(
            fmt::format("unknown value {}{}", value.describe(), suggestion(value.as_text(), option.choices)));
    }
    value.as_rate();
    return value;
}

Value read_scalar(const Option& option, const Value& value, const std::string& folder) {
    switch (option.kind) {
        case OptionKind::path:
            return read_path(value, folder);
        case OptionKind::rate:
        case OptionKind::choice:
            return read_word_or_rate(option, value);
        case OptionKind::flag:
            value.as_flag();
            break;
        case OptionKind::count:
            check_bounds(option, value, value.as_count());
            break;
        case OptionKind::number:
            value.as_number();
            break;
        case OptionKind::size:
            check_bounds(option, value, value.as_size());
            break;
        case OptionKind::duration:
            check_bounds(option, value, static_cast<std::uint64_t>(value.as_duration().count()));
            break;
        default:
            value.as_text();
    }
    return value;
}

/// The keys that `given` may have. In a section whose only key is "*", that key stands for any.
Schema keys_of(const Option& section, const Value& given) {
    if (section.keys.size() != 1 || section.keys.front().name != "*") {
        return section.keys;
    }
    Schema keys;
    for (std::size_t i = 0; given.is_map() && i < given.entries().size(); ++i) {
        keys.emplace_back(section.keys.front()).name = given.entries()[i].key;
    }
    return keys;
}

Value read_one(const Option& option, const Value& value, std::string_view where, const std::string& folder) {
    if (option.kind == OptionKind::any) {
        return value;
    }
    if (option.kind == OptionKind::section) {
        return apply_schema(keys_of(option, value), value, fmt::format("'{}' of {}", option.name, where),
                            folder);
    }
    try {
        return placed(read_scalar(option, value, folder), value.place());
    } catch (const UsageError& error) {
        throw UsageError(fmt::format("{} (key '{}' in {})", error.what(), option.name, where));
    }
}

Value read_option(const Option& option, const Value& value, std::string_view where,
                  const std::string& folder) {
    if (!option.many) {
        return read_one(option, value, where, folder);
    }
    Value list = placed(Value::list(), value.place());
    for (const Value& item : value.items()) {
        list.push(read_one(option, item, where, folder));
    }
    return list;
}

/// The default value of an absent key, or null.
Value fallback_of(const Option& option) {
    if (option.fallback.starts_with('[') || option.fallback.starts_with('{')) {
        return parse_yaml(option.fallback, "the default");
    }
    if (!option.fallback.empty()) {
        return option.fallback;
    }
    if (option.kind != OptionKind::section || option.many) {
        return {};
    }
    bool has_fallbacks = false;
    for (const Option& key : option.keys) {
        if (key.required) {
            return {};
        }
        has_fallbacks = has_fallbacks || !fallback_of(key).is_null();
    }
    return has_fallbacks ? Value::map() : Value();
}

[[noreturn]] void refuse_key(const Schema& schema, const Value::Entry& entry, std::string_view where) {
    std::string hint = suggestion(entry.key, names_of(schema, &Option::name));
    if (entry.value.is_null() && entry.key.find(':') != std::string::npos) {
        hint = " (a space must follow the colon)";
    } else if (entry.value.is_null() && entry.key.find_first_of("0123456789") == 0) {
        hint = " (a comma ends a value, so write numbers as 1000, 1_000 or 1.5)";
    }
    entry.key_place.fail(fmt::format("unknown key {} in {}{}", in_quotes(entry.key), where, hint));
}

}  // namespace

Value apply_schema(const Schema& schema, const Value& given, std::string_view where,
                   const std::string& folder) {
    if (!given.is_map() && !given.is_null()) {
        given.fail(fmt::format("expected keys with values in {}, but found {}", where, given.describe()));
    }
    Value result = placed(Value::map(), given.place());
    for (const Value::Entry& entry : given.entries()) {
        const auto option = std::find_if(schema.begin(), schema.end(),
                                         [&entry](const Option& known) { return known.name == entry.key; });
        if (option == schema.end()) {
            refuse_key(schema, entry, where);
        }
        if (!entry.value.is_null()) {
            result.append({entry.key, entry.key_place, read_option(*option, entry.value, where, folder)});
        }
    }
    for (const Option& option : schema) {
        if (result.has(option.name)) {
            continue;
        }
        if (option.required && given.has(option.name)) {
            given[option.name].fail(fmt::format("the key '{}' in {} has no value", option.name, where));
        }
        if (option.required) {
            given.fail(fmt::format("{} needs the key '{}'", where, option.name));
        }
        if (Value fallback = fallback_of(option); !fallback.is_null()) {
            // A default path is relative to the file's folder, even in a map from the command line.
            fallback.set_place(option.kind == OptionKind::path ? Place() : given.place());
            result.set(option.name, read_option(option, fallback, where, folder));
        }
    }
    return result;
}

std::size_t find_type(const Value& given, std::span<const std::string_view> types, std::string_view where) {
    const Value& type = given["type"];
    if (!type.is_scalar()) {
        const Schema only_type = {{.name = "type"}};
        for (std::size_t i = 0; given.is_map() && !given.has("type") && i < given.entries().size(); ++i) {
            const Value::Entry& entry = given.entries()[i];
            if (entry.key.starts_with("type") || edit_distance(lower_case(entry.key), "type") <= 1) {
                refuse_key(only_type, entry, where);
            }
        }
        given.fail(fmt::format("{} needs the key 'type'{}", where, suggestion("", types)));
    }
    const auto found = std::find(types.begin(), types.end(), lower_case(type.as_text()));
    if (found == types.end()) {
        type.fail(fmt::format("unknown type {} of {}{}", type.describe(), where,
                              suggestion(type.as_text(), types)));
    }
    return static_cast<std::size_t>(found - types.begin());
}

std::string bound_text(OptionKind kind, std::uint64_t bound) {
    if (kind == OptionKind::duration) {
        return duration_text(Duration(bound));
    }
    return kind == OptionKind::size ? size_text(bound) : std::to_string(bound);
}

std::string absolute_path(std::string_view path, const std::string& folder) {
    if (path.starts_with('/')) {
        return std::string(path);
    }
    if (const char* home = std::getenv("HOME"); home != nullptr && *home == '/' && path.starts_with("~/")) {
        return home + std::string(path.substr(1));
    }
    std::string start = folder;
    if (start.empty()) {
        char current[PATH_MAX];
        if (::getcwd(current, sizeof current) == nullptr) {
            throw_errno("cannot find the current directory");
        }
        start = current;
    }
    while (path.starts_with("./")) {
        path.remove_prefix(std::min(path.find_first_not_of('/', 1), path.size()));
    }
    if (path.empty() || path == ".") {
        return start;
    }
    return fmt::format("{}{}{}", start, start.ends_with('/') ? "" : "/", path);
}

std::string suggestion(std::string_view wrong, std::span<const std::string_view> valid) {
    constexpr std::size_t longest_word = 64;
    constexpr std::size_t longest_list = 40;
    const std::string word = lower_case(wrong.substr(0, longest_word));
    std::string_view nearest;
    std::size_t least = SIZE_MAX;
    std::string list;
    for (std::size_t i = 0; i < valid.size(); ++i) {
        const std::string name = lower_case(valid[i].substr(0, longest_word));
        const std::size_t distance = edit_distance(word, name);
        const bool begins_alike =
            std::min(word.size(), name.size()) >= 3 && (name.starts_with(word) || word.starts_with(name));
        if (!word.empty() && distance < least &&
            (begins_alike || distance <= (std::max(word.size(), name.size()) + 2) / 3)) {
            least = distance;
            nearest = valid[i];
        }
        if (i <= longest_list) {
            list += fmt::format("{}{}", i == 0 ? "" : ", ", i == longest_list ? "..." : valid[i]);
        }
    }
    if (least != SIZE_MAX) {
        return fmt::format(" (did you mean {}?)", in_quotes(nearest));
    }
    return valid.empty() ? "" : fmt::format(" (known: {})", list);
}

}  // namespace weir
