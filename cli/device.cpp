#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string>

#include "cli/flags.h"
#include "cli/run.h"
#include "core/log.h"
#include "core/options/make_value.h"
#include "core/options/options.h"
#include "core/options/value.h"
#include "core/options/yaml.h"
#include "core/text.h"
#include "monitoring/summary.h"
#include "node/config/overrides.h"
#include "node/config/schema.h"
#include "transport/channel/channel_config.h"

namespace weir::cli {
namespace {

/// Appends the values of a list's key and of its singular, which older files use.
void gather(const Value& map, const std::string& singular, std::vector<Value>& found) {
    for (const std::string& key : {singular + "s", singular}) {
        found.insert(found.end(), map[key].items().begin(), map[key].items().end());
    }
}

/// A device's keys for read_channels(), with FairMQ's defaults for `transport` and `rateLogging`.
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
    Value result = placed(given.is_map()    ? Value::map()
                          : given.is_list() ? Value::list()
                                            : given,
                          given.place());
    if (given.is_list()) {
        for (const Value& item : given.items()) {
            result.push(with_known_keys(item));
        }
    } else if (given.is_map()) {
        for (const Value::Entry& entry : given.entries()) {
            const std::string& key = entry.key;
            if (key == "sockets" || key == "socket") {
                result.append({key, entry.key_place, with_known_keys(entry.value)});
            } else if (key == "name" || key == "numSockets" || key == "num_sockets" ||
                       transport::is_socket_key(key)) {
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
    Value channel = placed(Value::map(), place);
    Value sockets = Value::list();
    std::string_view rest = flag;
    if (const std::size_t end = rest.find_first_of(":="); end != rest.npos && rest[end] == ':') {
        channel.set("name", placed(trimmed(rest.substr(0, end)), place));
        rest.remove_prefix(end + 1);
    }
    bool after_address = false;
    for (const std::string_view item : split(rest, ',')) {
        const std::size_t equals = item.find('=');
        if (equals != item.npos) {
            const std::string_view key = trimmed(item.substr(0, equals));
            Value value = placed(trimmed(item.substr(equals + 1)), place);
            after_address = key == "address";
            if (key == "subscribe" && channel.has(key)) {
                channel.find(key)->push(std::move(value));
            } else if (key == "subscribe") {
                channel.set(key, placed(Value::list(), place)).push(std::move(value));
            } else {
                (after_address ? sockets.push(placed(Value::map(), place)) : channel)
                    .set(key, std::move(value));
            }
        } else if (after_address && item.find("://") != item.npos) {
            Value& socket = *sockets.item(sockets.items().size() - 1);
            socket.set("address", placed(fmt::format("{},{}", socket["address"].as_text(), item), place));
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

/// The device whose `id` or `key` is `id`, in a file of `fairMQOptions`.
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

/// Each flag is one argument of --channel-config: "name=data,type=push,method=bind,address=tcp://*:5555".
/// A repeated `address` makes another sub-channel.
Value channel_config_keys(std::span<const std::string> flags) {
    const Place place{std::make_shared<const std::string>("--channel-config")};
    std::vector<Value> channels;
    for (const std::string& flag : flags) {
        channels.push_back(read_flag(flag, place));
    }
    return device_keys(std::move(channels), place);
}

constexpr std::string_view ignored_help = "FairMQ's; accepted, and without effect";

void refuse_shmem(const Value& transport) {
    if (transport.is_scalar() && lower_case(trimmed(transport.as_text())) == "shmem") {
        transport.fail(
            "weir's shmem is not FairMQ's, and the two cannot talk: use zeromq for this channel, at both "
            "ends");
    }
}

void refuse_shmem_anywhere(const Value& keys) {
    refuse_shmem(keys["transport"]);
    if (keys.is_list()) {
        std::ranges::for_each(keys.items(), refuse_shmem_anywhere);
    } else if (keys.is_map()) {
        std::ranges::for_each(keys.entries(), refuse_shmem_anywhere, &Value::Entry::value);
    }
}

/// What FairMQ's file or flags say of the device's channels, or null.
Value fairmq_keys(const Arguments& arguments, const std::string& id) {
    const auto path = arguments.get("--mq-config");
    if (path && arguments.has("--channel-config")) {
        flag_or(arguments, "--mq-config").fail("give the channels either here or with --channel-config");
    }
    if (path) {
        return fairmq_device_keys(*path, arguments.get("--config-key").value_or(id));
    }
    return arguments.has("--channel-config") ? channel_config_keys(arguments.all("--channel-config"))
                                             : Value();
}

/// FairMQ's channels join those of `--config`, and replace any of the same name. Each keeps its own
/// transport.
void add_fairmq_channels(Value& device, Value keys, const Arguments& arguments, const std::string& id) {
    if (arguments.has("--transport")) {
        keys.set("transport", flag_or(arguments, "--transport"));
        device.set("transport", keys["transport"]);
    }
    refuse_shmem_anywhere(keys);
    if (arguments.has("--network-interface") && arguments.get("--network-interface") != "default") {
        device.set("interface", flag_or(arguments, "--network-interface"));
    }
    if (arguments.has("--init-timeout")) {
        const Value seconds = flag_or(arguments, "--init-timeout");
        device.set("init_timeout", flag_value("--init-timeout", fmt::format("{} s", seconds.as_count())));
    }
    if (!keys.has("channels")) {
        return;
    }
    for (const char* shared : {"interface", "init_timeout"}) {
        keys.set(shared, device[shared]);
    }
    Value channels =
        device["channels"].is_list() ? transport::read_channels(device, id, "").document : device["channels"];
    const Value added = transport::read_channels(keys, id, "").document;
    for (const Value::Entry& entry : added.entries()) {
        channels.set(entry.key, entry.value);
    }
    device.set("channels", std::move(channels));
}

/// Gives `format` and its like, where a device that is no readout has them, to each of its sub-channels.
/// FairMQ's files have no place for them.
void hand_down_frame_keys(Value& device, const std::string& id, const std::string& folder) {
    const bool is_readout = device["type"].is_scalar() && lower_case(device["type"].as_text()) == "readout";
    for (const std::string_view key : {"format", "pool", "frames_per_message"}) {
        const bool for_senders = key == "frames_per_message";
        if (!device.has(key) || (is_readout && !for_senders)) {
            continue;
        }
        Value channels = Value::map();
        for (transport::SocketConfig& socket : transport::read_channels(device, id, folder).sockets) {
            if (!socket.keys.has(key) &&
                (for_senders ? transport::can_send(socket.type) : transport::can_receive(socket.type))) {
                socket.keys.set(key, device[key]);
            }
            (socket.index == 0 ? channels.set(socket.channel, Value::list()) : *channels.find(socket.channel))
                .push(socket.keys);
        }
        device.set("channels", std::move(channels));
        device.erase(key);
    }
}

/// Takes the keys of a node out of the device's.
Value take_node_keys(Value& device) {
    Value document = placed(Value::map(), device.place());
    for (const Value::Entry& entry : std::vector(device.entries())) {
        if (entry.key == "devices" || entry.key == "links") {
            entry.key_place.fail(
                "this is a whole node, which 'weir run' runs: --config takes the keys of one device");
        }
        if (entry.key.starts_with("x-") ||
            std::ranges::count(node::node_schema(), entry.key, &Option::name) != 0) {
            document.append(entry);
            device.erase(entry.key);
        }
    }
    return document;
}

node::NodeConfig configure(const Arguments& arguments) {
    if (const Value control = flag_or(arguments, "--control");
        !control.is_null() && control.as_text() != "static" && control.as_text() != "interactive") {
        control.fail("a weir device starts by itself and ends on a signal: give 'static'");
    }
    const auto path = arguments.get("--config");
    const std::string whole = absolute_path(path.value_or("weir"), "");
    const std::string folder = whole.substr(0, std::max<std::size_t>(whole.rfind('/'), 1));
    const std::string id = arguments.get("--id").value_or(arguments.get("--config-key").value_or("device"));

    Value device = path ? load_yaml(*path) : Value();
    if (device.is_null()) {
        device = Value::map();
        device.set_place(flag_value("--config", "").place());
    }
    node::apply_settings(device, {.set = arguments.all("--set"),
                                  .frames = arguments.get("--frames"),
                                  .duration = arguments.get("--duration"),
                                  .fail_on = arguments.get("--fail-on")});
    Value document = take_node_keys(device);
    add_fairmq_channels(device, fairmq_keys(arguments, id), arguments, id);
    if (!device.has("channels")) {
        device.fail("the device has no channel: give it --mq-config, --channel-config or the key 'channels'");
    }
    hand_down_frame_keys(device, id, folder);

    add_allowed_hosts(document, arguments);
    if (!document.has("name")) {
        document.set("name", flag_value("--id", id));
    }
    if (!document.has("monitoring")) {
        // A host runs many of these.
        document.set("monitoring", "127.0.0.1:0");
    }
    const Place place = device.place();
    document.set("devices", Value::map()).append({id, place, std::move(device)});
    return node::load_config(std::move(document), folder, {});
}

int run_alone(const Arguments& arguments) {
    const node::NodeConfig config = configure(arguments);
    if (arguments.has("--check")) {
        show_config(config);
        return 0;
    }
    return run_node(config, arguments, monitoring::summary_text);
}

}  // namespace

Command device_command() {
    Command command{
        .name = "device",
        .summary = "Run one device alone, with its channels from FairMQ's JSON or flags",
        .parameters = {{"--config", "The device's keys, such as its type, in YAML or JSON", "FILE"},
                       repeated("--set", "Change one of those keys", "KEY=VALUE"),
                       {"--id", "The device's name, and its id in --mq-config", "ID"},
                       {"--mq-config", "A FairMQ JSON file with its channels", "FILE"},
                       {"--config-key", "Its key in that file, if that is not its id", "KEY"},
                       {.names = "--channel-config",
                        .help = "A channel: name=data,type=push,method=bind,address=tcp://*:5555",
                        .value = "CHANNEL",
                        .repeats = true,
                        .gathers = true},
                       {"--transport", "The transport of channels that name none: zeromq", "NAME"},
                       {"--network-interface", "Where a channel without an address binds", "NAME"},
                       allow_from_parameter(),
                       {"--init-timeout", "How long a name that does not resolve is tried", "SECONDS"},
                       {"--check", "Only validate, and show the channels"},
                       {"--frames", "Stop after this many frames", "N"},
                       {"--duration", "Stop after this time, such as 30s", "TIME"},
                       {"--fail-on", "The counts that fail the run, as in 'weir run'", "LIST"},
                       {"--report", "Write the JSON report there too; - prints it in place of the summary",
                        "FILE"},
                       {"--run", "The run's number", "N"},
                       {"--control", "FairMQ's; the device always runs as with 'static'", "MODE"}},
        .run = run_alone,
        .footer =
            "Examples:\n"
            "  weir device --id sink1 --mq-config topology.json --config recorder.yaml\n"
            "  weir device --id hop --set type=relay --channel-config \\\n"
            "      name=in,type=pull,method=connect,address=tcp://localhost:5555 \\\n"
            "      name=out,type=push,method=bind,address=tcp://*:5556"};
    for (const std::string_view flag : {"--severity", "--verbosity", "--color", "--session", "--io-threads",
                                        "--shm-monitor", "--shm-segment-size"}) {
        command.parameters.push_back({flag, ignored_help, "VALUE"});
    }
    return command;
}

}  // namespace weir::cli
