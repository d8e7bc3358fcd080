// Turns a production configuration into one that runs on files and touches nothing live.

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "core/options/make_value.h"
#include "core/text.h"
#include "devices/device_types.h"
#include "drivers/drivers.h"
#include "node/config/expansion.h"
#include "node/config/overrides.h"
#include "readout/driver_description.h"
#include "recording/capture/capture.h"
#include "recording/reader.h"

namespace weir::node {
namespace {

/// One `--replay`.
struct Input {
    /// Empty when the user named no readout.
    std::string device;
    Value path;
    bool recorded = false;
    /// The readouts whose streams a recording holds.
    std::set<std::string> streams;
    /// The nodes of those streams, by run and readout.
    std::map<std::pair<std::uint64_t, std::string>, std::set<std::string>> nodes;
};

bool has_type(const Value& map, std::string_view type) {
    return map["type"].is_scalar() && lower_case(map["type"].as_text()) == type;
}

/// The one of `types` that a map names, as the user wrote it. Null if there is none.
template <class Type>
const Type* type_of(const Value& map, const std::vector<const Type*>& types) {
    const auto found =
        std::ranges::find_if(types, [&map](const Type* type) { return has_type(map, type->name); });
    return found != types.end() ? *found : nullptr;
}

/// Refuses a key that `--set` has added to `map`, or to a section of it, and that `schema` lacks.
void refuse_unknown_flags(const Schema& schema, const Value& map, const std::string& where) {
    for (const Value::Entry& entry : map.entries()) {
        const auto option = std::ranges::find(schema, entry.key, &Option::name);
        if (option == schema.end() && entry.key_place.is_flag()) {
            Value alone = Value::map();
            alone.append(entry);
            // This throws, with the keys that the user may have meant.
            apply_schema(schema, alone, where, "");
        }
        if (option != schema.end() && option->kind == OptionKind::section && entry.value.is_map()) {
            refuse_unknown_flags(option->keys, entry.value, in_quotes(entry.key) + " of " + where);
        }
    }
}

/// The driver is replaced unread, so a misspelt `--set` would otherwise do nothing, without a word.
void check_driver_flags(const Value& driver, std::string_view readout) {
    if (!driver.is_map()) {
        return;
    }
    Schema schema = {{.name = "type"}};
    for (const readout::DriverType* type :
         {type_of(driver, devices::all_driver_types()), &drivers::replay_driver()}) {
        for (const Option& option : type != nullptr ? std::span(type->schema) : std::span<const Option>()) {
            if (std::ranges::count(schema, option.name, &Option::name) == 0) {
                schema.push_back(option);
            }
        }
    }
    refuse_unknown_flags(schema, driver, "the driver of device " + in_quotes(readout));
}

Input read_input(const std::string& text, const std::vector<std::string_view>& readouts) {
    Input input{.path = flag_value("--replay", text)};
    std::string path = text;
    for (const std::string_view readout : readouts) {
        if (text.starts_with(fmt::format("{}=", readout))) {
            input.device = readout;
            path = text.substr(readout.size() + 1);
        }
    }
    if (path.empty()) {
        input.path.fail("expected [DEVICE=]PATH, but the path is empty");
    }
    struct stat status {};
    const std::string whole = absolute_path(path, "");
    if (::stat(whole.c_str(), &status) != 0) {
        const std::string cause = errno_text();
        const std::string name = text.substr(0, text.find('='));
        if (input.device.empty() && name != text && name.find('/') == std::string::npos) {
            input.path.fail(fmt::format("unknown readout {}{}", in_quotes(name), suggestion(name, readouts)));
        }
        input.path.fail(fmt::format("cannot read {}: {}", path, cause));
    }
    input.path = flag_value("--replay", whole);
    input.recorded = S_ISDIR(status.st_mode) || recording::is_recording(whole);
    if (input.recorded) {
        const recording::Recording recording({whole});
        for (const recording::RecordedStream& stream : recording.streams()) {
            input.streams.insert(stream.info.device);
            input.nodes[{stream.run, stream.info.device}].insert(stream.info.node);
        }
    }
    return input;
}

/// The UDP port that a driver takes its data from, or null.
Value udp_port(const Value& driver) {
    const readout::DriverType* type = type_of(driver, devices::all_driver_types());
    const auto find_port = type != nullptr ? description_of(*type).udp_port : nullptr;
    return driver["udp_port"].is_null() && find_port != nullptr ? find_port(driver) : driver["udp_port"];
}

class Replayer {
public:
    Replayer(Value& devices, const std::vector<std::string>& arguments, std::string node)
        : devices_(devices), node_(std::move(node)) {
        for (const Value::Entry& entry : devices.entries()) {
            if (has_type(entry.value, "readout")) {
                readouts_.push_back(entry.key);
            }
        }
        for (const std::string& argument : arguments) {
            inputs_.push_back(read_input(argument, readouts_));
        }
    }

    void replace_drivers() {
        for (const Input& input : inputs_) {
            check_use(input);
        }
        for (const std::string_view readout : readouts_) {
            check_driver_flags(devices_[readout]["driver"], readout);
            drivers::use_replay_driver(*devices_.find(readout), input_of(readout));
        }
    }

private:
    bool is_named(std::string_view readout) const {
        return std::ranges::any_of(inputs_,
                                   [readout](const Input& input) { return input.device == readout; });
    }

    bool feeds(const Input& input, std::string_view readout) const {
        if (!input.device.empty() || is_named(readout)) {
            return input.device == readout;
        }
        return !input.recorded || readouts_.size() == 1 || input.streams.contains(std::string(readout));
    }

    /// Refuses an input that no readout would take, or that several would take the same frames from.
    void check_use(const Input& input) const {
        const auto made_by_stage = [this](const std::string& stream) {
            return devices_.has(stream) && !has_type(devices_[stream], "readout");
        };
        if (input.device.empty() && !input.streams.empty() &&
            std::ranges::all_of(input.streams, made_by_stage)) {
            input.path.fail(
                fmt::format("{} holds only what stage {} made, and no readout's frames: link the readout to "
                            "a recorder too, or give it to a readout with --replay DEVICE=PATH",
                            input.path.as_text(), in_quotes(*input.streams.begin())));
        }
        std::size_t takers = 0;
        std::set<std::uint64_t> ports;
        for (const std::string_view readout : readouts_) {
            if (feeds(input, readout)) {
                ++takers;
                if (const Value port = udp_port(devices_[readout]["driver"]); !port.is_null()) {
                    ports.insert(port.as_count());
                }
            }
        }
        if (takers == 0) {
            const std::vector<std::string_view> streams(input.streams.begin(), input.streams.end());
            input.path.fail(fmt::format(
                "no readout would take {}{}{}. Name one with --replay DEVICE=PATH", input.path.as_text(),
                streams.empty() ? "" : ", whose streams have other names", suggestion("", streams)));
        }
        if (takers > 1 && !input.recorded &&
            (ports.size() != takers || !recording::is_capture(input.path.as_text()))) {
            input.path.fail(
                fmt::format("there are several readouts, and nothing says whose data {} holds. Name "
                            "one with --replay DEVICE=PATH",
                            input.path.as_text()));
        }
    }

    /// Whether the input has this readout's stream both of this node and of another.
    bool shares_its_name(const Input& input, std::string_view readout) const {
        return std::ranges::any_of(input.nodes, [&](const auto& entry) {
            return entry.first.second == readout && entry.second.size() > 1 && entry.second.contains(node_);
        });
    }

    drivers::ReplayInput input_of(std::string_view readout) const {
        drivers::ReplayInput result{.paths = Value::list()};
        result.paths.set_place(inputs_.front().path.place());
        for (const Input& input : inputs_) {
            if (feeds(input, readout)) {
                result.paths.push(input.path);
                if (shares_its_name(input, readout)) {
                    result.node = node_;
                }
            }
        }
        if (result.paths.items().empty()) {
            log_warning("--replay has no data for the readout {}, so it gets none", in_quotes(readout));
        } else {
            result.udp_port = udp_port(devices_[readout]["driver"]);
        }
        return result;
    }

    Value& devices_;
    std::string node_;
    std::vector<std::string_view> readouts_;
    std::vector<Input> inputs_;
};

bool is_outside_sink(const Value& device, const std::string& folder) {
    const runtime::DeviceType* type = type_of(device, devices::device_types());
    if (type != nullptr && type->resolve != nullptr) {
        type = &type->resolve(device, folder);
    }
    return type != nullptr && type->role == Role::sink && !type->records && !type->safe_in_replay;
}

/// Removes outside sinks, `on_close` and registers, and the CPU and NUMA settings of the production host.
void isolate(Value& device, const std::string& folder) {
    if (is_outside_sink(device, folder)) {
        device = Value::map();
        device.set("type", "discard");
    }
    device.erase("on_close");
    device.erase("registers");
    for (const std::string_view key : {"cpus", "numa"}) {
        if (!device[key].place().is_flag()) {
            device.erase(key);
        }
    }
}

/// Recorders that shared a directory still do. Where there were several, each becomes a folder in `output`
/// with the name of its first recorder.
void redirect_recorders(Value& devices, const std::optional<std::string>& output, const std::string& folder) {
    std::vector<std::pair<std::string, std::string>> recorders;
    for (const Value::Entry& entry : devices.entries()) {
        const runtime::DeviceType* type = type_of(entry.value, devices::device_types());
        if (type == nullptr || !type->records) {
            continue;
        }
        if (!output) {
            entry.key_place.fail(
                fmt::format("with --replay, the recorder {} needs --output DIR, so that it "
                            "stays out of the live data",
                            in_quotes(entry.key)));
        }
        const auto given = entry.value["directory"].items();
        std::string directory = absolute_path(given.empty() ? "." : given.front().as_text(), folder);
        directory.erase(directory.find_last_not_of('/') + 1);
        recorders.emplace_back(entry.key, directory);
    }
    const bool all_alike = std::ranges::all_of(
        recorders, [&](const auto& other) { return other.second == recorders[0].second; });
    for (const auto& [name, directory] : recorders) {
        const auto first =
            std::ranges::find(recorders, directory, [](const auto& other) { return other.second; });
        const std::string path = all_alike || output->empty() ? *output : *output + "/" + first->first;
        devices.find(name)->set("directory", flag_value("--output", path));
    }
}

}  // namespace

void apply_replay(Value& document, const Overrides& overrides, const std::string& folder) {
    Value* devices = document.find("devices");
    // read_config() says what is wrong with these.
    if (devices == nullptr || !devices->is_map() || devices->entries().size() > max_devices) {
        return;
    }
    if (!overrides.replay.empty()) {
        flatten_for_replay(document, folder);
        devices = document.find("devices");
        Replayer(*devices, overrides.replay, document["name"].is_scalar() ? document["name"].as_text() : "")
            .replace_drivers();
        for (const Value::Entry& entry : devices->entries()) {
            isolate(*devices->find(entry.key), folder);
        }
        if (Value* supervision = document.find("supervision");
            supervision != nullptr && supervision->is_map()) {
            supervision->erase("dead_letter_directory");
        }
        // The length of data taking says nothing of how long a replay needs, and would cut a slow one short.
        Value* stop_after = document.find("stop_after");
        if (stop_after != nullptr && stop_after->is_map() && !(*stop_after)["duration"].place().is_flag()) {
            stop_after->erase("duration");
        }
    }
    if (!overrides.replay.empty() || overrides.output) {
        redirect_recorders(*devices, overrides.output, folder);
    }
}

}  // namespace weir::node
