#include "cli/flags.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "core/error.h"
#include "core/options/yaml.h"
#include "format/format.h"

namespace weir::cli {

std::vector<Parameter> config_parameters() {
    return {
        {.names = "FILE", .help = "The node's configuration, in YAML or JSON", .required = true},
        {.names = "--set",
         .help = "Change one key, such as devices.board.pool.size=1GiB",
         .value = "KEY=VALUE",
         .repeats = true},
        {.names = "--replay",
         .help = "Feed the readouts from a recording, a capture or a raw file, and touch no board",
         .value = "[DEVICE=]PATH",
         .repeats = true},
        {.names = "--deterministic",
         .help = "With --replay: give the same output every time, whatever the load"},
        {.names = "--output", .help = "Write recordings below this directory instead", .value = "DIR"},
        {.names = "--frames", .help = "Stop after this many frames from each readout", .value = "N"},
        {.names = "--duration", .help = "Stop after this time, such as 30s", .value = "TIME"},
        {.names = "--fail-on",
         .help =
             "The counts that fail the run: dropped, dead_lettered, missing, malformed, corrupt, incomplete; "
             "or none",
         .value = "LIST"},
    };
}

node::NodeConfig load_config(const Arguments& arguments, ByteCount held_memory) {
    return node::load_config(arguments.get("FILE").value_or(""),
                             {.set = arguments.all("--set"),
                              .replay = arguments.all("--replay"),
                              .output = arguments.get("--output"),
                              .frames = arguments.get("--frames"),
                              .duration = arguments.get("--duration"),
                              .fail_on = arguments.get("--fail-on"),
                              .deterministic = arguments.has("--deterministic"),
                              .comment = arguments.get("--comment"),
                              .tags = arguments.all("--tag"),
                              .held_memory = held_memory});
}

Value flag_value(std::string_view flag, std::string text) {
    Value value(std::move(text));
    value.set_place({std::make_shared<const std::string>(flag)});
    return value;
}

std::optional<std::uint16_t> udp_port_of(const Arguments& arguments) {
    const std::optional<std::string> text = arguments.get("--udp-port");
    if (!text) {
        return std::nullopt;
    }
    const Value value = flag_value("--udp-port", *text);
    if (value.as_count() == 0 || value.as_count() > UINT16_MAX) {
        value.fail("a port is a number from 1 to 65535");
    }
    return static_cast<std::uint16_t>(value.as_count());
}

Parameter allow_from_parameter() {
    return {
        .names = "--allow-from",
        .help = "Who may connect to an address beyond loopback: IP addresses, networks or any (this host)",
        .value = "HOSTS",
        .repeats = true};
}

void add_allowed_hosts(Value& keys, const Arguments& arguments) {
    if (arguments.has("--allow-from")) {
        Value& list = keys.set("allow_from", Value::list());
        for (const std::string& hosts : arguments.all("--allow-from")) {
            list.push(flag_value("--allow-from", hosts));
        }
    }
}

SourceId parse_source(const std::string& text) {
    SourceId id;
    for (std::size_t start = 0; start <= text.size();) {
        const std::size_t end = std::min(text.find(',', start), text.size());
        const std::string pair = text.substr(start, end - start);
        const std::size_t name = pair.find_first_not_of(' ');
        const std::size_t equals = pair.find('=');
        if (equals == std::string::npos || equals == name) {
            throw UsageError(fmt::format("--source: '{}' is not like fec=2 or station=1,thread=0", text));
        }
        id.emplace_back(pair.substr(name, equals - name),
                        flag_value("--source", pair.substr(equals + 1)).as_count());
        start = end + 1;
    }
    return id;
}

Value format_description(const std::string& text) {
    const std::vector<std::string_view> presets = format::preset_names();
    const bool is_preset = std::find(presets.begin(), presets.end(), text) != presets.end();
    struct stat status {};
    const bool exists = ::stat(text.c_str(), &status) == 0 && !S_ISDIR(status.st_mode);
    const bool is_yaml = text.find_first_of(":{") != std::string::npos;
    if (!is_preset && (exists || (!is_yaml && text.find_first_of("./") != std::string::npos))) {
        Value description = load_yaml(text);
        if (description.is_null()) {
            throw UsageError(fmt::format("--format: {} is empty, and so describes no format", text));
        }
        return description;
    }
    return is_yaml ? parse_yaml(text, "--format") : flag_value("--format", text);
}

}  // namespace weir::cli
