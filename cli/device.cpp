#include <fmt/core.h>

#include <algorithm>

#include "cli/check.h"
#include "cli/flags.h"
#include "cli/run.h"
#include "core/options/yaml.h"
#include "core/text.h"
#include "monitoring/summary.h"
#include "node/config/overrides.h"
#include "node/config/schema.h"
#include "transport/channel/fairmq.h"

namespace weir::cli {
namespace {

constexpr std::string_view ignored_help = "FairMQ's; accepted, and without effect";

Value given_value(const Arguments& arguments, std::string_view flag) {
    return arguments.has(flag) ? node::flag_text(*arguments.get(flag), flag) : Value();
}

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
        given_value(arguments, "--mq-config").fail("give the channels either here or with --channel-config");
    }
    if (path) {
        return transport::fairmq_device_keys(*path, arguments.get("--config-key").value_or(id));
    }
    return arguments.has("--channel-config")
               ? transport::channel_config_keys(arguments.all("--channel-config"))
               : Value();
}

/// FairMQ's channels join those of `--config`, and replace any of the same name. Each keeps its own
/// transport.
void add_fairmq_channels(Value& device, Value keys, const Arguments& arguments, const std::string& id) {
    if (arguments.has("--transport")) {
        keys.set("transport", given_value(arguments, "--transport"));
        device.set("transport", keys["transport"]);
    }
    refuse_shmem_anywhere(keys);
    if (arguments.has("--network-interface") && arguments.get("--network-interface") != "default") {
        device.set("interface", given_value(arguments, "--network-interface"));
    }
    if (arguments.has("--init-timeout")) {
        const Value seconds = given_value(arguments, "--init-timeout");
        device.set("init_timeout",
                   node::flag_text(fmt::format("{} s", seconds.as_count()), "--init-timeout"));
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
    Value document = Value::map();
    document.set_place(device.place());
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
    if (const Value control = given_value(arguments, "--control");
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
        device.set_place(node::flag_text("", "--config").place());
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
        document.set("name", node::flag_text(id, "--id"));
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
        .parameters =
            {{"--config", "The device's keys, such as its type, in YAML or JSON", "FILE"},
             {.names = "--set", .help = "Change one of those keys", .value = "KEY=VALUE", .repeats = true},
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
             {"--report", "Write the JSON report there too; - prints it in place of the summary", "FILE"},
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
