#include "cli/flags.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "cli/command.h"
#include "core/error.h"
#include "core/fd.h"
#include "core/options/make_value.h"
#include "core/options/yaml.h"
#include "core/text.h"
#include "format/format.h"

namespace weir::cli {

void Arguments::add(std::string_view name, std::string value) {
    given_.emplace_back(name, std::move(value));
}

bool Arguments::has(std::string_view name) const {
    return !all(name).empty();
}

std::optional<std::string> Arguments::get(std::string_view name) const {
    const std::vector<std::string> values = all(name);
    return values.empty() ? std::nullopt : std::optional(values.back());
}

std::vector<std::string> Arguments::all(std::string_view name) const {
    std::vector<std::string> values;
    for (const auto& [given, value] : given_) {
        if (given == name) {
            values.push_back(value);
        }
    }
    return values;
}

std::vector<Parameter> config_parameters() {
    return {
        {.names = "FILE", .help = "The node's configuration, in YAML or JSON", .required = true},
        repeated("--set", "Change one key, such as devices.board.pool.size=1GiB", "KEY=VALUE"),
        repeated("--replay",
                 "Feed the readouts from a recording, a capture or a raw file, and touch no board",
                 "[DEVICE=]PATH"),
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
    return repeated(
        "--allow-from",
        "Who may connect to an address beyond loopback: IP addresses, networks or any (this host)", "HOSTS");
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
    for (const std::string_view pair : split(text, ',')) {
        const std::size_t equals = pair.find('=');
        if (equals == std::string::npos || equals == 0) {
            throw UsageError(fmt::format("--source: '{}' is not like fec=2 or station=1,thread=0", text));
        }
        id.emplace_back(pair.substr(0, equals), flag_value("--source", pair.substr(equals + 1)).as_count());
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

Value flag_or(const Arguments& arguments, std::string_view flag, std::string_view fallback) {
    const std::optional<std::string> text = arguments.get(flag);
    return text || !fallback.empty() ? flag_value(flag, text.value_or(std::string(fallback))) : Value();
}

bool flush_output() {
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) {
        return true;
    }
    if (errno == EPIPE) {
        std::clearerr(stdout);
    }
    return false;
}

void write_new_file(const std::string& path, std::string_view text, mode_t mode) {
    const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!file && errno == EEXIST) {
        throw Error(fmt::format("{} exists, and is left as it is: choose another name, or remove it", path));
    }
    if (!file) {
        throw_errno("cannot create " + path);
    }
    for (ssize_t size = 0; !text.empty(); text.remove_prefix(static_cast<std::size_t>(size))) {
        size = ::write(file.get(), text.data(), text.size());
        if (size < 0 || ::fsync(file.get()) != 0) {
            const int cause = errno;
            ::unlink(path.c_str());
            throw_errno("cannot write " + path, cause);
        }
    }
}

}  // namespace weir::cli
