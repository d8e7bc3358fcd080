// `weir try`: a plugin on a recording, in a node that needs no configuration file.

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "cli/run.h"
#include "core/error.h"
#include "core/options/make_value.h"
#include "core/options/units.h"
#include "core/options/yaml.h"
#include "core/text.h"
#include "devices/plugin/instance.h"
#include "monitoring/summary.h"
#include "node/config/host.h"
#include "node/config/overrides.h"
#include "recording/reader.h"

namespace weir::cli {
namespace {

/// The names of the readouts in a recording. Any other file counts as the data of one board.
std::set<std::string> readout_names(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) {
        throw UsageError(fmt::format("cannot read {}: {}", path, errno_text()));
    }
    std::set<std::string> names;
    if (S_ISDIR(status.st_mode) || recording::is_recording(path)) {
        const recording::Recording recording({path});
        for (const recording::RecordedStream& stream : recording.streams()) {
            names.insert(stream.info.device);
        }
    }
    return names.empty() ? std::set<std::string>{"board"} : names;
}

Value plugin_device(const Arguments& arguments) {
    Value device = Value::map();
    device.set("type", "plugin");
    device.set("library", flag_value("weir try", *arguments.get("LIBRARY")));
    const Schema& declared = devices::load_plugin(device).options;
    Value& options = device.set("options", Value::map());
    options.set_place(flag_value("--option", "").place());
    for (const std::string& setting : arguments.all("--option")) {
        const std::size_t equals = setting.find('=');
        if (equals == std::string::npos) {
            options.fail("expected KEY=VALUE, but found " + in_quotes(setting));
        }
        const std::string key = setting.substr(0, equals);
        options.erase(key);
        const std::string text = setting.substr(equals + 1);
        const auto option = std::ranges::find(declared, key, &Option::name);
        const bool is_yaml =
            option != declared.end() && (option->many || option->kind == OptionKind::section);
        options.append({key, options.place(),
                        is_yaml ? parse_flag_value(text, "--option") : flag_value("--option", text)});
    }
    return device;
}

/// Adds a device, under a name that no readout has, and a link to it. Returns the name as a sender.
Value add_device(Value& document, std::string name, Value device, Value senders) {
    Value& devices = *document.find("devices");
    while (devices.has(name)) {
        name += '_';
    }
    devices.set(name, std::move(device));
    Value& link = document.find("links")->push(Value::map());
    link.set("from", std::move(senders));
    link.set("to", name);
    return name;
}

Value make_document(const Arguments& arguments) {
    const std::string path = absolute_path(*arguments.get("RECORDING"), "");
    Value document = Value::map();
    document.set("name", "try");
    document.set("monitoring", "off");
    document.set("links", Value::list());
    Value& devices = document.set("devices", Value::map());
    Value readouts;
    for (const std::string& name : readout_names(path)) {
        Value& readout = devices.set(name, Value::map());
        readout.set("type", "readout");
        if (const auto format = arguments.get("--format")) {
            readout.set("format", parse_flag_value(*format, "--format"));
        }
        if (const auto port = arguments.get("--udp-port")) {
            readout.set("driver", Value::map()).set("udp_port", flag_value("--udp-port", *port));
        }
        readouts.push(name);
    }
    const node::Overrides overrides{.replay = {path},
                                    .frames = arguments.get("--frames"),
                                    .fail_on = arguments.get("--fail-on"),
                                    .deterministic = true};
    node::apply_settings(document, overrides);
    // A replay disables sinks. The plugin is added afterwards, so that it runs even if it is a sink.
    node::apply_replay(document, overrides, "");

    const Value plugin = plugin_device(arguments);
    const devices::PluginLibrary& library = devices::load_plugin(plugin);
    const auto output = arguments.get("--output");
    const std::uint32_t kind = library.table.kind;
    if (kind == WEIR_DRIVER || kind == WEIR_DEVICE || (kind == WEIR_SINK && output)) {
        plugin["library"].fail(fmt::format(
            "{} is a {}, which {}", library.path, library.kind(),
            kind != WEIR_SINK ? "takes no recording: use 'weir run'" : "passes nothing on for --output"));
    }
    const Value sender = add_device(document, "plugin", plugin, readouts);
    if (output) {
        Value recorder = Value::map();
        recorder.set("type", "recorder");
        recorder.set("directory", flag_value("--output", *output));
        add_device(document, "disk", std::move(recorder), sender);
    } else if (kind == WEIR_HOLDING_STAGE) {
        add_device(document, "discard", parse_flag_value("{type: discard}", "weir try"), sender);
    }
    return document;
}

std::string summary_with_counters(const monitoring::NodeStatus& status) {
    std::string lines;
    for (const monitoring::DeviceStatus& device : status.devices) {
        for (const CounterReading& counter : device.counters) {
            if (device.type == "plugin" && counter.name != devices::PluginInstance::starts_counter) {
                lines += fmt::format("  {:<24}{:>16}  {}\n", counter.name, count_text(counter.value),
                                     counter.help);
            }
        }
    }
    return summary_text(status) + (lines.empty() ? "" : "\nThe plugin's counters:\n" + lines);
}

int try_plugin(const Arguments& arguments) {
    const node::NodeConfig config = node::read_config(make_document(arguments), absolute_path(".", ""));
    node::check_host(config, node::Host::read());
    Arguments run;
    if (arguments.has("--json")) {
        run.add("--report", "-");
    }
    return run_node(config, run, summary_with_counters);
}

}  // namespace

Command try_command() {
    return {
        .name = "try",
        .summary = "Test a plugin on a recording, with no configuration file",
        .parameters = {{.names = "LIBRARY", .help = "The plugin: a stage or a sink", .required = true},
                       {.names = "RECORDING",
                        .help = "A recording, a run directory, a capture or a raw stream",
                        .required = true},
                       repeated("--option", "Set one of its options", "KEY=VALUE"),
                       {"--format", "A preset or a description, in place of the recording's own", "FORMAT"},
                       {"--udp-port", "Take from a capture only the datagrams sent to this port", "PORT"},
                       {"--frames", "Stop after this many frames from each readout", "N"},
                       {"--fail-on", "The counts that fail the run, as in 'weir run'", "LIST"},
                       {"-o,--output", "Record what the stage sends below this directory", "DIR"},
                       {"--json", "Print the run's report as JSON"}},
        .run = try_plugin,
        .footer =
            "The replay is deterministic. The status is 1 if a frame killed the stage, and 2 if the library\n"
            "or an option is refused.\n\n"
            "Example:\n"
            "  weir try build/threshold.so data/run-000012 --option level=200 -o /tmp/kept"};
}

}  // namespace weir::cli
