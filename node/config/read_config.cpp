#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "core/allow_list.h"
#include "core/checksums.h"
#include "core/endpoint.h"
#include "core/options/make_value.h"
#include "core/options/options.h"
#include "core/text.h"
#include "devices/device_types.h"
#include "drivers/registers/registers.h"
#include "format/format.h"
#include "format/presets.h"
#include "node/config/expansion.h"
#include "node/config/host.h"
#include "node/config/node_config.h"
#include "node/config/schema.h"

namespace weir::node {
namespace {

/// A recording's file name holds two names, and may have 255 bytes.
constexpr std::size_t longest_name = 100;

void check_name(std::string_view name, const Place& place, std::string_view what) {
    const auto refuse = [&](std::string_view cause) {
        place.fail(fmt::format("the {} name {} {}, but it must serve in file names and labels", what,
                               in_quotes(name), cause));
    };
    const auto is_control = [](unsigned char c) { return c < 0x20 || c == 0x7f; };
    if (name.empty() || name == "." || name == "..") {
        refuse("is empty, '.' or '..'");
    }
    if (name.find('/') != std::string_view::npos) {
        refuse("holds a '/'");
    }
    if (std::any_of(name.begin(), name.end(), is_control) || !is_utf8(name)) {
        refuse("holds a control character or is not UTF-8");
    }
    if (trimmed(name) != name) {
        refuse("starts or ends with a space");
    }
    if (name.size() > longest_name) {
        refuse(fmt::format("is longer than {} bytes", longest_name));
    }
}

/// The top keys after their schema. It also takes `monitoring: off`, `fail_on: a, b` and `x-` keys.
Value read_top(const Value& document, const std::string& folder) {
    if (document.is_null()) {
        document.fail("the configuration is empty: it needs 'devices' and 'links'");
    }
    if (!document.is_map()) {
        document.fail("expected keys such as 'devices' and 'links', but found " + document.describe());
    }
    Value top = placed(Value::map(), document.place());
    for (const Value::Entry& entry : document.entries()) {
        if (entry.key.starts_with("x-")) {
            continue;
        }
        Value& value = top.append(entry);
        if (entry.key == "monitoring" && value.is_scalar()) {
            value = Value::map();
            value.set("listen", entry.value);
        } else if (entry.key == "fail_on" && value.is_scalar()) {
            value = Value::list();
            const std::string words = entry.value.as_text();
            for (const std::string_view word : split(words, ',')) {
                value.push(word).set_place(entry.value.place());
            }
        }
    }
    return apply_schema(node_schema(), top, "the configuration", folder);
}

std::optional<monitoring::HttpAddress> read_listen(const Value& listen) {
    const std::string text = listen.is_null() ? "on" : lower_case(trimmed(listen.as_text()));
    if (text == "on" || text == "true" || text == "yes") {
        return monitoring::HttpAddress();
    }
    if (text == "off" || text == "false" || text == "no") {
        return std::nullopt;
    }
    const Endpoint endpoint = parse_endpoint(listen, {}, "or 'off', ");
    // A bare port stays on loopback; with a colon before it, it is on every interface.
    const char* unnamed = text.starts_with(':') ? "0.0.0.0" : "127.0.0.1";
    return monitoring::HttpAddress{endpoint.host.empty() ? unnamed : endpoint.host, endpoint.port, false};
}

void add_registers(DeviceConfig& device, const std::string& folder) {
    const auto registers = std::make_shared<drivers::RegisterConfig>(drivers::read_register_config(
        device.options["registers"], device.options["driver"], device.name, folder));
    if (registers->document["on_restart"].is_null()) {
        // Setting the board up again could lose data that the restart itself has not.
        registers->skip_on_restart = device.readout->needs.resumes;
    }
    device.options.set("registers", registers->document);
    device.readout->open_wrapped = [registers, driver = device.readout->driver](
                                       const readout::BoardContext& context, std::function<void()> end_run) {
        return open_with_registers(*driver, *registers, context, std::move(end_run));
    };
}

void plan_as_readout(DeviceConfig& device, const Value& formats, const std::string& folder) {
    Value& options = device.options;
    options.set("format", resolve_format(options["format"], formats));
    if (device.is_gateway() && device.driver == nullptr) {
        device.readout = readout::plan_source(device.name, options, options["longest"].as_size());
        return;
    }
    device.readout =
        readout::plan_readout(device.name, options,
                              device.driver != nullptr ? std::vector{device.driver}
                                                       : devices::drivers_for(options["driver"], folder),
                              folder);
    options.set("driver", device.readout->driver_options);
    options.set("format", device.readout->format.description());
    if (options.has("registers")) {
        add_registers(device, folder);
    }
}

void read_device(DeviceConfig& device, const Value& formats, const std::string& folder) {
    const runtime::DeviceType& type = *device.type;
    Schema schema = common_device_schema();
    schema.insert(schema.end(), type.schema.begin(), type.schema.end());
    for (Option option : transport::channel_device_schema()) {
        // read_channels() has the defaults, and most devices have no use for them.
        option.fallback = {};
        schema.push_back(option);
    }
    Value& options = device.options;
    options = apply_schema(schema, options, "device " + in_quotes(device.declared_name()), folder);
    options.set("type", type.name);
    device.cpus = read_cpu_list(options["cpus"]);
    if (options.has("numa")) {
        device.numa = static_cast<unsigned>(options["numa"].as_count());
    }
    if (type.role == Role::readout) {
        plan_as_readout(device, formats, folder);
    }
}

/// Reads the devices and the links, and writes them back as the user's own, with their defaults.
void read_graph(NodeConfig& config, const Value& formats) {
    Value& top = config.document;
    config.devices = name_devices(top["devices"], config.folder);
    for (DeviceConfig& device : config.devices) {
        read_device(device, formats, config.folder);
        Value& written = top.find("devices")->set(device.declared_name(), device.options);
        if (written.has("channels")) {
            written.set("channels", transport::read_channels(written, device.name, config.folder).document);
        }
        if (device.options["allow_from"].is_null() && !top["allow_from"].is_null()) {
            device.options.set("allow_from", top["allow_from"]);
        }
        // Reading the list checks it.
        static_cast<void>(AllowList(device.options["allow_from"]));
    }
    Expansion expansion(config);
    expansion.add_declared_channels();
    Value links = Value::list();
    for (const Value& link : top["links"].items()) {
        links.push(expansion.add_link(link));
    }
    links.set_place(top["links"].place());
    top.set("links", std::move(links));
    const std::vector<Route> routes = expansion.finish();
    for (DeviceConfig& device : config.devices) {
        if (device.is_gateway() && device.type->kind == runtime::DeviceKind::source) {
            plan_as_readout(device, formats, config.folder);
        }
    }
    make_topology(routes, config);
    find_peers(config);
}

/// Appends the device, or the workers that its key `replicas` asks for.
void add_with_replicas(std::vector<DeviceConfig>& configs, DeviceConfig device, const Value& declared) {
    const Value& replicas = device.options["replicas"];
    if (!replicas.is_null() && device.type->kind != runtime::DeviceKind::stage) {
        replicas.fail(fmt::format("'replicas' is only for a stage that keeps no frames, and {} is none",
                                  in_quotes(device.name)));
    }
    const std::uint64_t count = replicas.is_null() ? 1 : replicas.as_count();
    // The schema refuses a count that is out of range.
    if (count <= 1 || count > max_sockets) {
        configs.push_back(std::move(device));
        return;
    }
    if (!device.options["channels"].is_null()) {
        replicas.fail("workers cannot share 'channels': connect this stage in 'links'");
    }
    for (std::size_t number = 1; number <= count; ++number) {
        DeviceConfig& worker = configs.emplace_back(device);
        worker.name = fmt::format("{}-{}", device.name, number);
        worker.replica_of = device.name;
        worker.replica = number;
        check_name(worker.name, replicas.place(), "device");
        if (declared.has(worker.name)) {
            replicas.fail(fmt::format("a worker of {} is named {}, like another device: rename that one",
                                      in_quotes(device.name), in_quotes(worker.name)));
        }
    }
}

std::string new_instance() {
    return fmt::format("{:016x}", mix(wall_time(), static_cast<std::uint64_t>(::getpid())));
}

StopAfter read_stop_after(const Value& keys, const Topology& topology) {
    StopAfter stop;
    if (keys.has("frames")) {
        stop.frames = keys["frames"].as_count();
    }
    if (keys.has("duration")) {
        stop.duration = keys["duration"].as_duration();
    }
    if (const Value& device = keys["device"]; !device.is_null()) {
        stop.device = find_device(topology, device);
        if (topology.devices[*stop.device].role != Role::readout) {
            device.fail(
                fmt::format("stop_after counts a readout's frames, but {} is no readout", device.describe()));
        }
        if (!stop.frames) {
            device.fail("stop_after has a 'device', so it needs 'frames' too");
        }
    }
    return stop;
}

monitoring::FailOn read_fail_on(const Value& list) {
    monitoring::FailOn fail_on{.words = {}};
    for (const Value& item : list.items()) {
        fail_on.words.push_back(item.as_text());
    }
    if (fail_on.has("none") && fail_on.words.size() > 1) {
        list.items().front().fail("'none' must stand alone in fail_on");
    }
    return fail_on;
}

constexpr std::size_t max_formats = 1024;
constexpr std::size_t max_chain = 16;

/// `chain` holds the names that are being resolved. Inside `srs: {preset: srs}` the name means the preset.
Value resolve(const Value& description, const Value& formats, std::vector<std::string> chain) {
    const Value& base = description.is_map() ? description["preset"] : description;
    if (!base.is_scalar()) {
        return description;
    }
    const std::string name = base.as_text();
    const bool in_chain = std::find(chain.begin(), chain.end(), name) != chain.end();
    if (in_chain || !formats.has(name)) {
        std::vector<std::string_view> names = format::preset_names();
        if (std::find(names.begin(), names.end(), name) != names.end()) {
            return description;
        }
        if (in_chain) {
            base.fail(fmt::format("the format {} starts from itself", in_quotes(name)));
        }
        for (const Value::Entry& entry : formats.entries()) {
            names.push_back(entry.key);
        }
        base.fail(fmt::format("unknown format {}{}", in_quotes(name), suggestion(name, names)));
    }
    if (chain.size() == max_chain) {
        base.fail(fmt::format("more than {} formats start from one another, which is the limit", max_chain));
    }

    chain.push_back(name);
    const Value start = resolve(formats[name], formats, std::move(chain));
    Value merged = start;
    if (!start.is_map()) {
        merged = Value::map();
        merged.set("preset", start);
    }
    Value changes = description.is_map() ? description : Value::map();
    changes.erase("preset");
    changes.set_place(description.place());
    return format::with_changes(std::move(merged), changes);
}

/// Checks every entry of the key `formats`, and returns them in canonical form.
Value check_formats(const Value& formats) {
    if (formats.entries().size() > max_formats) {
        formats.fail(fmt::format("there are more than {} formats, which is the limit", max_formats));
    }
    Value checked = Value::map();
    for (const Value::Entry& entry : formats.entries()) {
        if (entry.value.is_null()) {
            entry.key_place.fail(fmt::format("the format {} has no description", in_quotes(entry.key)));
        }
        const format::Format format = format::Format::parse(resolve(entry.value, formats, {entry.key}));
        checked.append({entry.key, entry.key_place, format.description()});
    }
    return checked;
}

}  // namespace

Value resolve_format(const Value& description, const Value& formats) {
    return resolve(description, formats, {});
}

std::vector<DeviceConfig> name_devices(const Value& devices, const std::string& folder) {
    if (!devices.is_map() || devices.entries().empty()) {
        devices.fail("'devices' needs a key for each device, as in 'board: {type: readout, ...}'");
    }
    if (devices.entries().size() > max_devices) {
        devices.entries()[max_devices].key_place.fail(
            fmt::format("there are more than {} devices, which is the limit", max_devices));
    }
    std::vector<DeviceConfig> configs;
    for (const Value::Entry& entry : devices.entries()) {
        check_name(entry.key, entry.key_place, "device");
        // What is wrong with a device as a whole is reported at its name.
        Value given = placed(entry.value, entry.key_place);
        const runtime::DeviceType& named =
            find_type(given, devices::device_types(), "device " + in_quotes(entry.key));
        const runtime::DeviceType& type = named.resolve != nullptr ? named.resolve(given, folder) : named;
        if (type.add_defaults != nullptr) {
            type.add_defaults(given);
        }
        add_with_replicas(configs, {.name = entry.key, .type = &type, .options = std::move(given)}, devices);
        if (configs.size() > max_devices) {
            entry.key_place.fail(fmt::format(
                "with its replicas the node has more than {} devices, which is the limit", max_devices));
        }
    }
    return configs;
}

Value channel_keys_of(const Value& options) {
    Value keys = placed(Value::map(), options.place());
    for (const Option& option : transport::channel_device_schema()) {
        if (options.has(option.name)) {
            keys.set(option.name, options[option.name]);
        }
    }
    return keys;
}

NodeConfig read_config(const Value& document, const std::string& folder, const std::string& instance) {
    NodeConfig config{.folder = folder,
                      .instance = instance.empty() ? new_instance() : instance,
                      .document = read_top(document, folder)};
    Value& top = config.document;
    config.name = top.has("name") ? top["name"].as_text() : top.set("name", "weir").as_text();
    check_name(config.name, top["name"].place(), "node");
    config.monitoring = read_listen(top["monitoring"]["listen"]);
    config.deterministic = top.has("deterministic") && top["deterministic"].as_flag();
    config.fail_on = read_fail_on(top["fail_on"]);
    config.supervision = {.restarts = top["supervision"]["restarts"].as_count(),
                          .heartbeat = top["supervision"]["heartbeat"].as_duration(),
                          .drain = top["supervision"]["drain"].as_duration(),
                          .dead_letters = top["supervision"]["dead_letters"].as_count()};
    if (const Value& directory = top["supervision"]["dead_letter_directory"]; !directory.is_null()) {
        config.supervision.dead_letter_directory = directory.as_text();
    }

    const Value formats = top["formats"];
    if (!formats.is_null()) {
        top.set("formats", check_formats(formats));
    }
    read_graph(config, formats);
    config.stop_after = read_stop_after(top["stop_after"], config.topology);
    return config;
}

ByteCount DeviceConfig::memory() const {
    if (readout || holding) {
        return readout ? readout->memory() : holding->memory();
    }
    return product.kind == runtime::Product::Kind::same ? 0 : product.rewriting_pool();
}

MemoryNeeds memory_needs(const NodeConfig& config) {
    MemoryNeeds needs;
    for (const DeviceConfig& device : config.devices) {
        needs.pools += device.memory();
        needs.buffers += device.type->buffers;
    }
    for (const Edge& edge : config.topology.edges) {
        needs.lossy_links += edge.lossy() ? edge.buffer : 0;
    }
    return needs;
}

}  // namespace weir::node
