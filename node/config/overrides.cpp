#include "node/config/overrides.h"

#include <fmt/core.h>

#include <charconv>
#include <utility>

#include "core/options/yaml.h"
#include "core/options/yaml_source.h"
#include "core/text.h"

namespace weir::node {
namespace {

/// Takes the next key from `path`, with the dot after it. A key that exists may itself hold dots.
std::string take_key(std::string_view& path, const Value& map) {
    std::size_t length = std::min(path.find_first_of(".["), path.size());
    for (std::size_t end = path.size(); end != std::string_view::npos && end > length;
         end = path.rfind('.', end - 1)) {
        if (map.has(path.substr(0, end))) {
            length = end;
        }
    }
    const std::string key(path.substr(0, length));
    path.remove_prefix(length);
    return key;
}

/// Takes `2` or `[2]` from `path`. The index after the last item adds one.
Value& take_item(std::string_view& path, Value& list, const Place& place) {
    const bool bracketed = path.starts_with('[');
    std::size_t index = 0;
    const auto [end, error] =
        std::from_chars(path.data() + (bracketed ? 1 : 0), path.data() + path.size(), index);
    const std::string_view rest(end, path.data() + path.size());
    const std::size_t size = list.items().size();
    if (error != std::errc() || index > size || bracketed != rest.starts_with(']')) {
        place.fail(fmt::format("{} stands for an item of a list of {}, so it must start with an index from 0",
                               in_quotes(path), size));
    }
    path = rest.substr(bracketed ? 1 : 0);
    return index == size ? list.push({}) : *list.item(index);
}

void set_path(Value& document, std::string_view path, Value value) {
    const Place place = value.place();
    Value* at = &document;
    for (std::size_t depth = 0; depth < max_yaml_depth; ++depth) {
        if (at->is_scalar()) {
            place.fail(fmt::format("cannot set {} inside {}, which is a single value: set the whole of it",
                                   in_quotes(path), at->describe()));
        }
        if (at->is_null()) {
            at->set_place(place);
        }
        if (at->is_list() || path.starts_with('[')) {
            at = &take_item(path, *at, place);
        } else {
            const std::string key = take_key(path, *at);
            if (key.empty()) {
                place.fail("a key is empty");
            }
            if (path.empty() && value.is_null() && at == document.find("devices")) {
                at->erase(key);
                return;
            }
            Value* child = at->find(key);
            at = child != nullptr ? child : &at->append({key, place, {}});
            if (at->is_scalar() && !path.empty() && (key == "format" || key == "monitoring")) {
                // `format: srs` and `monitoring: off` are short for maps.
                const Value scalar = std::exchange(*at, Value::map());
                at->set(key == "format" ? "preset" : "listen", scalar);
                at->set_place(scalar.place());
            }
        }
        if (path.empty()) {
            *at = std::move(value);
            return;
        }
        path.remove_prefix(path.starts_with('.') ? 1 : 0);
    }
    place.fail(yaml_too_deep);
}

/// A device that only `--set` made, and that has no type, is a misspelt one.
void refuse_misspelt_devices(const Value& devices) {
    if (!devices.is_map()) {
        return;
    }
    std::vector<std::string_view> names;
    for (const Value::Entry& entry : devices.entries()) {
        if (entry.key_place.is_flag() && !entry.value.has("type")) {
            entry.key_place.fail(
                fmt::format("unknown device {}{}", in_quotes(entry.key), suggestion(entry.key, names)));
        }
        names.push_back(entry.key);
    }
}

}  // namespace

void apply_settings(Value& document, const Overrides& overrides) {
    for (const std::string& setting : overrides.set) {
        const std::size_t equals = setting.find('=');
        const std::string_view path = trimmed(std::string_view(setting).substr(0, equals));
        if (equals == std::string::npos) {
            flag_text(setting, "--set")
                .fail("expected KEY=VALUE, such as name=lab1, but found " + in_quotes(setting));
        }
        set_path(document, path, parse_flag_value(setting.substr(equals + 1), fmt::format("--set {}", path)));
    }
    refuse_misspelt_devices(document["devices"]);
    if (overrides.deterministic) {
        const Value flag = flag_text("true", "--deterministic");
        if (overrides.replay.empty()) {
            flag.fail("it is for replays: add --replay PATH");
        }
        set_path(document, "deterministic", flag);
    }
    if (overrides.frames) {
        set_path(document, "stop_after.frames", flag_text(*overrides.frames, "--frames"));
    }
    if (overrides.duration) {
        set_path(document, "stop_after.duration", flag_text(*overrides.duration, "--duration"));
    }
    if (overrides.comment) {
        set_path(document, "comment", flag_text(*overrides.comment, "--comment"));
    }
    if (!overrides.tags.empty()) {
        Value tags;
        for (const Value& tag : document["tags"].items()) {
            tags.push(tag);
        }
        for (const std::string& tag : overrides.tags) {
            tags.push(flag_text(tag, "--tag"));
        }
        set_path(document, "tags", std::move(tags));
    }
    if (const auto& list = overrides.fail_on) {
        set_path(document, "fail_on",
                 list->starts_with('[') ? parse_flag_value(*list, "--fail-on")
                                        : flag_text(list->empty() ? "none" : *list, "--fail-on"));
    }
}

Value flag_text(std::string_view text, std::string_view flag) {
    Value value(text);
    value.set_place({std::make_shared<const std::string>(flag)});
    return value;
}

}  // namespace weir::node
