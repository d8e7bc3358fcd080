#include "transport/channel/fairmq.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/log.h"
#include "core/options/options.h"
#include "core/options/yaml.h"
#include "core/text.h"
#include "transport/channel/channel_config.h"

namespace weir::transport {
namespace {

/// Appends the values of a list's key and of its singular, which older files use.
void gather(const Value& map, const std::string& singular, std::vector<Value>& found) {
    for (const std::string& key : {singular + "s", singular}) {
        found.insert(found.end(), map[key].items().begin(), map[key].items().end());
    }
}

Value device_keys(std::vector<Value> channels, const Place& place) {
    Value list = Value::list();
    for (Value& channel : channels) {
        if (channel.has("socket") && !channel.has("sockets")) {
            channel.set("sockets", channel["socket"]);
            channel.erase("socket");
        }
        if (channel.is_map() && !channel.has("rateLogging") && !channel.has("rate_logging")) {
            channel.set("rateLogging", 1U);
        }
        list.push(std::move(channel));
    }
    Value keys;
    keys.set("channels", std::move(list));
    keys.set("transport", "zeromq");
    keys.set_place(place);
    return keys;
}

/// JSON has no comments, so files carry them in keys such as "_comment".
bool is_comment(const std::string& key) {
    return key.find_first_of("_#/") == 0 || key == "comment" || key == "description";
}

/// A channel or a socket, or a list of them, without the keys that mean nothing. FairMQ ignores those too.
Value with_known_keys(const Value& given) {
    Value result = given.is_map() ? Value::map() : given.is_list() ? Value::list() : given;
    result.set_place(given.place());
    if (given.is_list()) {
        for (const Value& item : given.items()) {
            result.push(with_known_keys(item));
        }
    } else if (given.is_map()) {
        for (const Value::Entry& entry : given.entries()) {
            const std::string& key = entry.key;
            if (key == "sockets" || key == "socket") {
                result.append({key, entry.key_place, with_known_keys(entry.value)});
            } else if (key == "name" || key == "numSockets" || key == "num_sockets" || is_socket_key(key)) {
                result.append(entry);
            } else if (!is_comment(key)) {
                log_warning("{}:{}: ignoring the unknown key {}", *entry.key_place.file, entry.key_place.line,
                            in_quotes(key));
            }
        }
    }
    return result;
}

Value read_flag(std::string_view flag, const Place& place) {
    const auto placed = [&place](Value value) {
        value.set_place(place);
        return value;
    };
    Value channel = placed(Value::map());
    Value sockets = Value::list();
    std::string_view rest = flag;
    if (const std::size_t end = rest.find_first_of(":="); end != rest.npos && rest[end] == ':') {
        channel.set("name", placed(trimmed(rest.substr(0, end))));
        rest.remove_prefix(end + 1);
    }
    bool after_address = false;
    for (const std::string_view item : split(rest, ',')) {
        const std::size_t equals = item.find('=');
        if (equals != item.npos) {
            const std::string_view key = trimmed(item.substr(0, equals));
            Value value = placed(trimmed(item.substr(equals + 1)));
            after_address = key == "address";
            if (key == "subscribe" && channel.has(key)) {
                channel.find(key)->push(std::move(value));
            } else if (key == "subscribe") {
                channel.set(key, placed(Value::list())).push(std::move(value));
            } else {
                (after_address ? sockets.push(placed(Value::map())) : channel).set(key, std::move(value));
            }
        } else if (after_address && item.find("://") != item.npos) {
            Value& socket = *sockets.item(sockets.items().size() - 1);
            socket.set("address", placed(fmt::format("{},{}", socket["address"].as_text(), item)));
        } else if (!item.empty()) {
            place.fail(
                fmt::format("expected KEY=VALUE, but found {} in {}", in_quotes(item), in_quotes(flag)));
        }
    }
    if (!channel.has("name")) {
        place.fail(fmt::format("{} needs a name, as in name=data", in_quotes(flag)));
    }
    channel.set("sockets", std::move(sockets));
    return channel;
}

}  // namespace

Value fairmq_device_keys(const std::string& json_path, const std::string& id) {
    const Value file = load_yaml(json_path);
    const Value& options = file["fairMQOptions"];
    if (!options.is_map()) {
        (options.is_null() ? file : options)
            .fail("expected FairMQ's configuration, in the key 'fairMQOptions'");
    }
    std::vector<Value> devices;
    gather(options, "device", devices);
    std::vector<std::string> names;
    std::vector<Value> channels;
    const Value* found = nullptr;
    for (const Value& device : devices) {
        const Value& name = device[device.has("key") ? "key" : "id"];
        if (name.is_scalar() && names.emplace_back(name.as_text()) == id) {
            found = &device;
            gather(device, "channel", channels);
        }
    }
    if (found == nullptr) {
        const std::vector<std::string_view> known(names.begin(), names.end());
        options.fail(fmt::format("no device has the id or key {}{}", in_quotes(id), suggestion(id, known)));
    }
    std::ranges::transform(channels, channels.begin(), with_known_keys);
    return device_keys(std::move(channels), found->place());
}

Value channel_config_keys(std::span<const std::string> flags) {
    const Place place{std::make_shared<const std::string>("--channel-config")};
    std::vector<Value> channels;
    for (const std::string& flag : flags) {
        channels.push_back(read_flag(flag, place));
    }
    return device_keys(std::move(channels), place);
}

}  // namespace weir::transport
