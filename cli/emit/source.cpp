#include "cli/emit/source.h"

#include <fmt/core.h>

#include <algorithm>

#include "cli/flags.h"
#include "core/error.h"
#include "core/options/yaml.h"
#include "core/text.h"
#include "devices/device_types.h"
#include "drivers/sim/sim.h"
#include "node/config/formats.h"
#include "node/config/overrides.h"

namespace weir::cli::emit {
namespace {

/// The parts of a readout that matter here.
struct Readout {
    std::string name = "board";
    Value driver;
    Value format;
    Value formats;
    std::string folder;
};

bool is_node_file(std::string_view path) {
    const std::string name = lower_case(path);
    return name.ends_with(".yaml") || name.ends_with(".yml") || name.ends_with(".json");
}

/// A `--set` key is the driver's, unless it starts at the top of a node's file.
node::Overrides settings(const Arguments& arguments, bool of_node) {
    node::Overrides chosen{.set = arguments.all("--set")};
    std::erase_if(chosen.set, [&](const std::string& setting) {
        return of_node != (setting.starts_with("devices.") || setting.starts_with("formats."));
    });
    return chosen;
}

Readout from_node_file(const std::string& path, const Arguments& arguments) {
    Value document = load_yaml(path);
    node::apply_settings(document, settings(arguments, true));
    std::vector<std::string_view> names;
    for (const Value::Entry& entry : document["devices"].entries()) {
        const Value& type = entry.value["driver"]["type"];
        if (type.is_scalar() && type.as_text() == drivers::sim_driver().name) {
            names.push_back(entry.key);
        }
    }
    if (names.empty()) {
        throw UsageError(path + " has no readout with the sim driver, and so nothing to play");
    }
    if (names.size() > 1 && !arguments.has("--device")) {
        throw UsageError(fmt::format("{} has {} sim readouts: choose one, as with --device {}", path,
                                     names.size(), names.front()));
    }
    const std::string name = arguments.get("--device").value_or(std::string(names.front()));
    if (std::ranges::find(names, name) == names.end()) {
        throw UsageError(fmt::format("--device: {} has no sim readout {}{}", path, in_quotes(name),
                                     suggestion(name, names)));
    }
    const Value& device = document["devices"][name];
    const std::string whole = absolute_path(path, "");
    return {name, device["driver"], device["format"], document["formats"],
            whole.substr(0, whole.rfind('/') + 1)};
}

Readout from_flags(const std::vector<std::string>& paths, const Arguments& arguments) {
    if (paths.empty() != arguments.has("--generate")) {
        throw UsageError("weir emit: name the files to play, or give --generate, but not both");
    }
    if (!settings(arguments, true).set.empty()) {
        throw UsageError("--set: without a node's file, give keys of the sim driver, such as faults.seed=7");
    }
    Readout readout;
    readout.driver.set("type", drivers::sim_driver().name);
    readout.driver.set_place(flag_value("weir emit", "").place());
    for (const std::string& path : paths) {
        Value* list = readout.driver.find("replay");
        (list != nullptr ? *list : readout.driver.set("replay", {})).push(flag_value("weir emit", path));
    }
    if (const auto device = arguments.get("--device")) {
        readout.driver.set("device", flag_value("--device", *device));
    }
    return readout;
}

/// The map under `key`, made if it is not there.
Value& section(Value& parent, std::string_view key, const Place& place) {
    if (parent[key].is_null()) {
        parent.erase(key);
        parent.append({std::string(key), place, Value::map()}).set_place(place);
    }
    if (!parent[key].is_map()) {
        parent[key].fail(fmt::format("'{}' must be a map", key));
    }
    return *parent.find(key);
}

/// `drop=3,7`, `corrupt=0.1%` or `stall=100:2s`.
void add_fault(Value& driver, std::string_view text) {
    const Value whole = flag_value("--fault", std::string(text));
    const std::vector<std::string_view> sides = split(text, '=');
    const std::vector<std::string_view> parts = split(sides.back(), ':');
    if (sides.size() != 2 || parts.size() > 2 || parts.front().empty()) {
        whole.fail("expected a fault such as drop=3,7 or corrupt=0.1% or stall=100:2s, but found " +
                   in_quotes(text));
    }
    const auto value = [](std::string_view part) { return flag_value("--fault", std::string(part)); };
    Value& rule = section(section(driver, "faults", whole.place()), sides.front(), whole.place());
    if (const std::string_view where = parts.front(); where.ends_with('%')) {
        const double percent = value(where.substr(0, where.size() - 1)).as_number();
        if (!(percent >= 0 && percent <= 100)) {
            whole.fail("a chance is from 0% to 100%, not " + in_quotes(where));
        }
        rule.set("probability", percent / 100);
    } else {
        Value positions = Value::list();
        for (const Value& earlier : rule["at"].items()) {
            positions.push(earlier);
        }
        for (const std::string_view position : split(where, ',')) {
            positions.push(value(position));
        }
        rule.set("at", positions);
    }
    if (parts.size() == 2) {
        rule.erase("duration");
        rule.append({"duration", whole.place(), value(parts.back())});
    }
}

void apply_flags(Value& driver, const Arguments& arguments) {
    const auto copy = [&](std::string_view flag, Value& map, std::string_view key) {
        if (const auto text = arguments.get(flag)) {
            map.set(key, flag_value(flag, *text));
        }
    };
    if (arguments.has("--generate") || driver.has("generate")) {
        Value& generate = section(driver, "generate", driver.place());
        copy("--frames", generate, "frames");
        copy("--size", generate, "size");
        copy("--sources", generate, "sources");
    } else if (arguments.has("--size") || arguments.has("--sources")) {
        throw UsageError("weir emit: --size and --sources go with --generate");
    }
    copy("--udp-port", driver, "udp_port");
    copy("--loops", driver, "loops");
    copy("--rate", driver, "rate");
    for (const std::string& fault : arguments.all("--fault")) {
        add_fault(driver, fault);
    }
    node::apply_settings(driver, settings(arguments, false));
}

}  // namespace

Source plan_source(const Arguments& arguments) {
    const std::vector<std::string> paths = arguments.all("SOURCE");
    Readout readout = paths.size() == 1 && is_node_file(paths.front())
                          ? from_node_file(paths.front(), arguments)
                          : from_flags(paths, arguments);
    apply_flags(readout.driver, arguments);
    const auto format = arguments.get("--format");

    Value options;
    options.set_place(readout.driver.place());
    options.set("driver", readout.driver);
    options.set("format",
                node::resolve_format(format ? format_description(*format) : readout.format, readout.formats));
    options = apply_schema(readout::readout_type().schema, options, "the readout", readout.folder);
    Source source{readout.name,
                  readout::plan_readout(readout.name, options, {&drivers::sim_driver()}, readout.folder)};
    if (const auto frames = arguments.get("--frames"); frames && !readout.driver.has("generate")) {
        source.frame_limit = flag_value("--frames", *frames).as_count();
    }
    return source;
}

}  // namespace weir::cli::emit
