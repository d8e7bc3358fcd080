#include "format/presets.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/options/options.h"
#include "core/options/yaml.h"
#include "format/format.h"

namespace weir::format {
namespace {

struct Preset {
    std::string_view name;
    std::string_view yaml;
};

/// The build makes one entry from each file in presets/. The manual names the source of each layout.
constexpr std::array presets = {
#include "presets.inc"
};

Value placed_at(const Value& value, const Place& place) {
    Value copy;
    if (value.is_map()) {
        copy = Value::map();
        for (const Value::Entry& entry : value.entries()) {
            copy.set(entry.key, placed_at(entry.value, place));
        }
    } else if (value.is_list()) {
        copy = Value::list();
        for (const Value& item : value.items()) {
            copy.push(placed_at(item, place));
        }
    } else {
        copy = value;
    }
    copy.set_place(place);
    return copy;
}

/// Whether `keys` say by themselves where a `time` or a `sequence` lies, or say it in the other way than
/// `base`.
bool replaces_field(const Value& keys, const Value& base) {
    const bool is_compound = keys.has("coarse") && keys.has("fine");
    return (keys.has("offset") && keys.has("size")) ||
           (is_compound && (keys.has("factor") || base.has("offset")));
}

}  // namespace

Value with_changes(Value base, const Value& changes) {
    base.set_place(changes.place());
    for (const Value::Entry& entry : changes.entries()) {
        const std::string& key = entry.key;
        const Value& given = entry.value;
        const bool is_partial = (key == "time" || key == "sequence") && given.is_map() &&
                                base[key].is_map() && !replaces_field(given, base[key]);
        Value value = is_partial ? with_changes(base[key], given) : given;
        base.erase(key);
        base.append({key, entry.key_place, std::move(value)});
    }
    return base;
}

std::vector<std::string_view> preset_names() {
    std::vector<std::string_view> names;
    for (const Preset& preset : presets) {
        names.push_back(preset.name);
    }
    return names;
}

std::string_view preset_text(const Value& name) {
    const std::string wanted = name.as_text();
    for (const Preset& preset : presets) {
        if (preset.name == wanted) {
            return preset.yaml;
        }
    }
    name.fail(fmt::format("unknown format preset '{}'{}", wanted, suggestion(wanted, preset_names())));
}

Value preset_description(const Value& name) {
    return placed_at(parse_yaml(preset_text(name), name.as_text()), name.place());
}

Value with_preset(const Value& changes) {
    Value base = preset_description(changes["preset"]);
    const auto is_changed = [&](const Value::Entry& entry) {
        const std::string& key = entry.key;
        return (key == "byte_order" || key == "header" || key == "length" || key == "source") &&
               to_json(entry.value) != to_json(base[key]);
    };
    if (base["sequence"].has("when") && !changes.has("sequence") &&
        std::ranges::any_of(changes.entries(), is_changed)) {
        base.erase("sequence");
    }
    return with_changes(std::move(base), changes);
}

std::optional<Value> without_added_layout(Value whole, const Value& changes) {
    constexpr std::array<std::string_view, 3> once_without = {"ess", "srs", "tpx3"};
    if (std::ranges::count(once_without, changes["preset"].as_text()) == 0) {
        return std::nullopt;
    }
    for (const char* key : {"stream_header", "state", "layout", "clocks"}) {
        if (changes.has(key)) {
            return std::nullopt;
        }
        whole.erase(key);
    }
    return whole;
}

}  // namespace weir::format
