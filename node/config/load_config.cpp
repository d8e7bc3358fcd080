#include <fmt/core.h>
#include <sys/stat.h>

#include <charconv>
#include <utility>

#include "core/allow_list.h"
#include "core/options/make_value.h"
#include "core/options/yaml.h"
#include "core/text.h"
#include "node/config/host.h"
#include "node/config/node_config.h"
#include "node/config/overrides.h"

namespace weir::node {
namespace {

[[noreturn]] void refuse(const Value& address, std::string_view device, std::string_view other_cure) {
    address.fail(
        fmt::format("{} listens on {}, where anyone could connect to it. Say who may, with a line such as "
                    "'allow_from: [10.1.0.0/16, 127.0.0.1]' or 'allow_from: any' at the top of the file{}",
                    device, address.as_text(), other_cure));
}

/// Throws UsageError, with the line to add, if a socket listens beyond loopback and nothing says who may
/// connect to it.
void refuse_open_sockets(const NodeConfig& config) {
    for (const DeviceConfig& device : config.devices) {
        for (const transport::SocketConfig& socket : device.channels.sockets) {
            if (socket.checks_addresses() && socket.allow_from.is_null()) {
                refuse(socket.keys["address"], device.name, ", or encrypt it with 'curve'");
            }
        }
        if (device.type->parse_address != nullptr && device.options["allow_from"].is_null() &&
            !is_loopback(device.type->parse_address(device.options["address"]).host)) {
            refuse(device.options["address"], device.name, "");
        }
    }
}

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
            flag_value("--set", setting)
                .fail("expected KEY=VALUE, such as name=lab1, but found " + in_quotes(setting));
        }
        set_path(document, path, parse_flag_value(setting.substr(equals + 1), fmt::format("--set {}", path)));
    }
    refuse_misspelt_devices(document["devices"]);
    if (overrides.deterministic) {
        const Value flag = flag_value("--deterministic", "true");
        if (overrides.replay.empty()) {
            flag.fail("it is for replays: add --replay PATH");
        }
        set_path(document, "deterministic", flag);
    }
    if (overrides.frames) {
        set_path(document, "stop_after.frames", flag_value("--frames", *overrides.frames));
    }
    if (overrides.duration) {
        set_path(document, "stop_after.duration", flag_value("--duration", *overrides.duration));
    }
    if (overrides.comment) {
        set_path(document, "comment", flag_value("--comment", *overrides.comment));
    }
    if (!overrides.tags.empty()) {
        Value tags = list_of(document["tags"].items());
        for (const std::string& tag : overrides.tags) {
            tags.push(flag_value("--tag", tag));
        }
        set_path(document, "tags", std::move(tags));
    }
    if (const auto& list = overrides.fail_on) {
        set_path(document, "fail_on",
                 list->starts_with('[') ? parse_flag_value(*list, "--fail-on")
                                        : flag_value("--fail-on", list->empty() ? "none" : *list));
    }
}

NodeConfig load_config(const std::string& path, const Overrides& overrides) {
    Value document = load_yaml(path);

    // A configuration from a pipe gets the current directory as its folder, and the name "weir".
    struct stat status {};
    const bool is_file =
        ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && path != "/dev/stdin";
    const std::string whole = absolute_path(is_file ? path : "weir", "");
    const std::size_t slash = whole.rfind('/');
    const std::string folder = whole.substr(0, std::max<std::size_t>(slash, 1));
    const std::string file = whole.substr(slash + 1);

    if (document.is_map() || document.is_null()) {
        apply_settings(document, overrides);
    }
    if (document.is_map() && document["name"].is_null()) {
        const std::size_t dot = file.rfind('.');
        document.set("name", dot == 0 ? file : file.substr(0, dot)).set_place({document.place().file});
    }
    NodeConfig config = load_config(std::move(document), folder, overrides);
    refuse_open_sockets(config);
    return config;
}

NodeConfig load_config(Value document, const std::string& folder, const Overrides& overrides) {
    apply_replay(document, overrides, folder);

    NodeConfig config = read_config(document, folder);
    Host host = Host::read();
    host.memory += std::min(overrides.held_memory, UINT64_MAX - host.memory);
    check_host(config, host);
    if (config.monitoring && !overrides.replay.empty()) {
        // The live node may be running, and have the port.
        config.monitoring->is_default = true;
    }
    // Replayed boards do not keep pace with each other, so one's count would cut the others off anywhere.
    config.stop_after.stops_others = overrides.replay.empty();
    return config;
}

}  // namespace weir::node
