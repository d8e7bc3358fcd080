#include "drivers/registers/register_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/options/yaml.h"
#include "core/text.h"

namespace weir::drivers {
namespace {

/// Both follow from NamedCounters, which the driver uses too.
constexpr std::size_t most_polled = 200;
constexpr std::size_t longest_polled_name = 63 - register_gauge_prefix.size();

Value load_map(const Value& given, const std::string& folder) {
    if (!given.is_scalar()) {
        return given;
    }
    const std::string path = absolute_path(given.as_text(), given.place().is_flag() ? "" : folder);
    try {
        return load_yaml(path);
    } catch (const Error& error) {
        given.fail(fmt::format("in the register map: {}", error.what()));
    }
}

RegisterStep read_step(const Value& given, const RegisterMap& map, const std::string& where) {
    const Value keys = apply_schema(step_schema(), given, where, "");
    if (std::ranges::count_if(std::array{"write", "expect", "wait"},
                              [&](const char* key) { return keys.has(key); }) != 1) {
        given.fail(fmt::format("{} needs just one of 'write', 'expect' and 'wait'", where));
    }
    for (const Value::Entry& entry : keys.entries()) {
        if (keys.has("wait") ? entry.key != "wait" : keys.has("write") && entry.key == "timeout") {
            entry.key_place.fail(fmt::format("'{}' does not go with '{}' in {}", entry.key,
                                             keys.has("wait") ? "wait" : "write", where));
        }
    }
    if (keys.has("wait")) {
        return {.time = keys["wait"].as_duration()};
    }
    if (!keys.has("value")) {
        given.fail(fmt::format("{} needs the key 'value'", where));
    }
    RegisterStep step;
    if (keys.has("write")) {
        step = {RegisterStep::Kind::write, map.find(keys["write"], RegisterMap::Use::write, keys["size"])};
    } else {
        step = {RegisterStep::Kind::expect, map.find(keys["expect"], RegisterMap::Use::read, keys["size"])};
    }
    step.value = step.target.read_value(keys["value"]);
    step.time = keys.has("timeout") ? keys["timeout"].as_duration() : 0s;
    return step;
}

/// `written` holds the addresses that earlier steps wrote whole.
RegisterSequence read_sequence(const Value& keys, std::string_view name, const RegisterMap& map,
                               std::set<std::uint64_t>& written) {
    RegisterSequence sequence{name};
    for (const Value& given : keys[name].items()) {
        const std::string where = fmt::format("step {} of {}", sequence.steps.size() + 1, name);
        const RegisterStep& step = sequence.steps.emplace_back(read_step(given, map, where));
        const Register& reg = step.target.reg;
        if (step.kind != RegisterStep::Kind::write) {
            continue;
        }
        if (step.target.is_whole()) {
            written.insert(reg.address);
        } else if (!reg.safe_to_read() && !reg.reset && !written.contains(reg.address)) {
            given["write"].fail(
                fmt::format("{} cannot be read back, so its other bits are not known in {}: give it 'reset' "
                            "in the map, or write all of it first",
                            in_quotes(reg.name), where));
        }
    }
    return sequence;
}

std::vector<Target> read_polled(const Value& names, const RegisterMap& map) {
    std::vector<Target> polled;
    for (const Value& name : names.items()) {
        const Target target = map.find(name, RegisterMap::Use::read);
        if (target.name.size() > longest_polled_name) {
            name.fail(fmt::format("a polled name may have at most {} bytes, but {} has {}",
                                  longest_polled_name, name.describe(), target.name.size()));
        }
        if (polled.size() == most_polled) {
            name.fail(fmt::format("a readout can poll at most {} registers and fields", most_polled));
        }
        polled.push_back(target);
    }
    return polled;
}

}  // namespace

const Schema& registers_schema() {
    static const Schema schema = {
        {.name = "bus",
         .kind = OptionKind::any,
         .help = "How the registers are reached: `type` names a bus, and the other keys are that bus's.",
         .required = true},
        {.name = "map",
         .kind = OptionKind::any,
         .help = "The registers by name, or the path of a YAML file that holds them."},
        {.name = "on_start",
         .kind = OptionKind::any,
         .help = "The steps that set the board up, at the start and whenever it has come back."},
        {.name = "on_stop",
         .kind = OptionKind::any,
         .help = "The steps that stop it, at the end of the run."},
        {.name = "on_restart",
         .kind = OptionKind::choice,
         .help =
             "Whether a readout that was restarted runs `on_start` again on a board that had been set up. "
             "By default it does, unless the driver loses nothing in a restart, as `udp` and `tcp` do.",
         .choices = {"on_start", "skip"}},
        {.name = "poll",
         .kind = OptionKind::section,
         .help = "Values to show in the status and as Prometheus gauges.",
         .keys = {{.name = "every",
                   .kind = OptionKind::duration,
                   .help = "The time from one reading to the next.",
                   .fallback = "1 s",
                   .least = Duration(10ms).count()},
                  {.name = "registers",
                   .help = "Registers, fields or addresses.",
                   .required = true,
                   .many = true}}},
    };
    return schema;
}

const Schema& step_schema() {
    static const Schema schema = {
        {.name = "write", .help = "The register, `register.field` or address to write `value` to."},
        {.name = "expect", .help = "The register, `register.field` or address that must hold `value`."},
        {.name = "wait", .kind = OptionKind::duration, .help = "A pause."},
        {.name = "value", .kind = OptionKind::count, .help = "The value to write or to expect."},
        {.name = "timeout",
         .kind = OptionKind::duration,
         .help = "How long `expect` goes on reading. Without it, it reads once."},
        {.name = "size", .kind = OptionKind::count, .help = "With an address: the width in bytes."},
    };
    return schema;
}

RegisterConfig read_register_config(const Value& given, const Value& driver, const std::string& device,
                                    const std::string& folder) {
    const std::string where = "'registers' of device " + in_quotes(device);
    Value keys = apply_schema(registers_schema(), given, where, folder);
    const BusConfig bus(keys["bus"], driver, "the bus in " + where, folder);
    keys.set("bus", bus.options());
    // A restarted readout must get the map that the run began with, whatever has become of the file.
    keys.set("map", load_map(keys["map"], folder));

    RegisterConfig config{.bus = bus, .map = RegisterMap(keys["map"], bus.type())};
    std::set<std::uint64_t> written;
    config.on_start = read_sequence(keys, "on_start", config.map, written);
    config.on_stop = read_sequence(keys, "on_stop", config.map, written);
    config.skip_on_restart = !keys["on_restart"].is_null() && keys["on_restart"].as_text() == "skip";
    if (keys.has("poll")) {
        config.polled = read_polled(keys["poll"]["registers"], config.map);
        config.poll_every = keys["poll"]["every"].as_duration();
    }
    config.document = std::move(keys);
    return config;
}

}  // namespace weir::drivers
