#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "cli/flags.h"
#include "core/options/make_value.h"
#include "core/text.h"
#include "drivers/registers/registers.h"

namespace weir::cli {
namespace {

constexpr std::string_view command_name = "weir reg";

[[noreturn]] void refuse(const std::string& message) {
    throw UsageError(fmt::format("{}: {}", command_name, message));
}

drivers::RegisterConfig chosen_registers(const Arguments& arguments) {
    const node::NodeConfig node = load_config(arguments);
    const std::optional<std::string> wanted = arguments.get("--device");
    std::vector<std::string_view> names;
    const node::DeviceConfig* chosen = nullptr;
    for (const node::DeviceConfig& device : node.devices) {
        if (device.readout && device.options.has("registers")) {
            names.push_back(device.name);
            chosen = wanted.value_or(device.name) == device.name ? &device : chosen;
        }
    }
    if (names.empty()) {
        refuse(fmt::format("no readout in {} has the key 'registers'", *arguments.get("FILE")));
    }
    if (chosen == nullptr) {
        refuse(fmt::format("no readout {} has registers{}", in_quotes(*wanted), suggestion(*wanted, names)));
    }
    if (!wanted && names.size() > 1) {
        refuse("several readouts have registers, so name one with --device" + suggestion("", names));
    }
    return drivers::read_register_config(chosen->options["registers"], chosen->options["driver"],
                                         chosen->name, node.folder);
}

/// One use of the command. Each action checks all its words before it opens the bus.
class RegisterTool {
public:
    explicit RegisterTool(const Arguments& arguments)
        : config_(chosen_registers(arguments)),
          registers_(config_.bus),
          words_(arguments.all("WORDS")),
          size_(flag_or(arguments, "--size")),
          json_(arguments.has("--json")) {}

    int read() {
        std::vector<drivers::Target> targets;
        for (const std::string& word : words_) {
            targets.push_back(find(word, drivers::RegisterMap::Use::read));
        }
        if (targets.empty()) {
            refuse("'read' needs a register, a field or an address");
        }
        registers_.use(config_.bus.open());
        Value values = Value::map();
        for (const drivers::Target& target : targets) {
            const std::uint64_t value = target.extract(registers_.read(target.reg));
            values.set(target.name, value);
            print_line(fmt::format("{} = {}", target.name, target.value_text(value)));
        }
        return finish(values);
    }

    int write() {
        const drivers::RegisterSequence writes = read_writes();
        registers_.use(config_.bus.open());
        Value values = Value::map();
        for (const drivers::RegisterStep& step : writes.steps) {
            registers_.write(step.target, step.value);
            values.set(step.target.name, step.value);
            print_line(fmt::format("{} = {}", step.target.name, step.target.value_text(step.value)));
        }
        return finish(values);
    }

    int dump() {
        refuse_words("dump");
        if (config_.map.entries().empty()) {
            refuse("'dump' needs a 'map' of the registers");
        }
        registers_.use(config_.bus.open());
        Value all = Value::map();
        bool failed = false;
        for (const drivers::RegisterMap::Entry& entry : config_.map.entries()) {
            failed |= all.append({entry.whole.name, {}, dump_one(entry)}).has("error");
        }
        finish(all);
        if (failed) {
            throw Error("some registers could not be read");
        }
        return 0;
    }

    int run_sequence(bool start) {
        refuse_words(start ? "start" : "stop");
        const drivers::RegisterSequence& sequence = start ? config_.on_start : config_.on_stop;
        if (!start) {
            registers_.assume(config_.on_start);
        }
        registers_.use(config_.bus.open());
        registers_.run(sequence, [](Instant until) {
            std::this_thread::sleep_until(until);
            return true;
        });
        print_line(fmt::format("{} is done", sequence.name));
        Value result;
        result.set("steps", sequence.steps.size());
        return finish(result);
    }

private:
    drivers::Target find(const std::string& word, drivers::RegisterMap::Use use) const {
        return config_.map.find(flag_value(command_name, word), use, size_);
    }

    /// Takes `NAME VALUE` and `NAME=VALUE` alike.
    drivers::RegisterSequence read_writes() const {
        std::vector<std::string> parts;
        for (const std::string& word : words_) {
            for (const std::string_view part : split(word, '=')) {
                if (!part.empty()) {
                    parts.emplace_back(part);
                }
            }
        }
        if (parts.empty() || parts.size() % 2 != 0) {
            refuse("'write' needs a value for each name, as in 'write control.mode 3'");
        }
        drivers::RegisterSequence writes;
        for (std::size_t i = 0; i < parts.size(); i += 2) {
            const drivers::Target target = find(parts[i], drivers::RegisterMap::Use::write);
            const bool known = std::ranges::any_of(writes.steps, [&](const drivers::RegisterStep& earlier) {
                return earlier.target.reg.address == target.reg.address;
            });
            // The register may have changed since power-up, so its `reset` value cannot supply the other
            // bits.
            if (!target.is_whole() && !target.reg.safe_to_read() && !known) {
                refuse(fmt::format("{} cannot be read back, so its other bits are not known: write all of it",
                                   in_quotes(target.reg.name)));
            }
            writes.steps.push_back({drivers::RegisterStep::Kind::write, target,
                                    target.read_value(flag_value(command_name, parts[i + 1]))});
        }
        return writes;
    }

    Value dump_one(const drivers::RegisterMap::Entry& entry) {
        const drivers::Register& reg = entry.whole.reg;
        const auto print = [&](const std::string& text) {
            print_line(fmt::format("{:#010x}  {}{}", reg.address, reg.name, text));
        };
        Value result;
        result.set("address", reg.address);
        result.set("value", Value());
        if (!reg.safe_to_read()) {
            const char* why = reg.readable ? "reads have side effects" : "write-only";
            result.set("skipped", why);
            print(fmt::format(" skipped: {}", why));
            return result;
        }
        try {
            const std::uint64_t whole = registers_.read(reg);
            result.set("value", whole);
            print(" = " + entry.whole.value_text(whole));
            Value& fields = result.set("fields", Value::map());
            for (const drivers::Target& field : entry.fields) {
                fields.set(field.name.substr(reg.name.size() + 1), field.extract(whole));
                print_line(
                    fmt::format("{:14}{} = {}", "", field.name, field.value_text(field.extract(whole))));
            }
        } catch (const drivers::NoAnswer&) {
            throw;
        } catch (const Error& error) {
            result.set("error", error.what());
            print(fmt::format(" failed: {}", error.what()));
        }
        return result;
    }

    void refuse_words(std::string_view action) const {
        if (!words_.empty()) {
            refuse(fmt::format("'{}' takes no names, but found {}", action, in_quotes(words_.front())));
        }
    }

    void print_line(const std::string& line) const {
        if (!json_) {
            fmt::print("{}\n", line);
        }
    }

    int finish(const Value& result) const {
        if (json_) {
            fmt::print("{}\n", to_json(result, 2));
        }
        return 0;
    }

    drivers::RegisterConfig config_;
    drivers::Registers registers_;
    std::vector<std::string> words_;
    Value size_;
    bool json_;
};

int reg(const Arguments& arguments) {
    constexpr std::array<std::string_view, 5> actions = {"read", "write", "dump", "start", "stop"};
    const std::string action = *arguments.get("ACTION");
    if (std::ranges::find(actions, action) == actions.end()) {
        refuse(fmt::format("unknown action {}{}", in_quotes(action), suggestion(action, actions)));
    }
    RegisterTool tool(arguments);
    if (action == "read") {
        return tool.read();
    }
    if (action == "write") {
        return tool.write();
    }
    return action == "dump" ? tool.dump() : tool.run_sequence(action == "start");
}

}  // namespace

Command reg_command() {
    std::vector<Parameter> parameters = config_parameters();
    std::erase_if(parameters, [](const Parameter& p) { return p.names != "FILE" && p.names != "--set"; });
    parameters.insert(
        parameters.end(),
        {{.names = "ACTION",
          .help = "read, write or dump; or start or stop, which run on_start and on_stop",
          .required = true},
         {.names = "WORDS",
          .help = "Registers, fields or addresses; for write, each with its value",
          .repeats = true},
         {.names = "--device", .help = "The readout, where several have registers", .value = "NAME"},
         {.names = "--size", .help = "The width of the register at an address", .value = "BYTES"},
         {.names = "--json", .help = "Print the values as JSON"}});
    return {.name = "reg",
            .summary = "Read, write or dump a board's registers",
            .parameters = std::move(parameters),
            .run = reg,
            .footer =
                "Examples:\n"
                "  weir reg lab1.yaml dump\n"
                "  weir reg lab1.yaml read temperature control.mode\n"
                "  weir reg lab1.yaml write control.mode 3\n"
                "  weir reg lab1.yaml read 0x20 --size 2"};
}

}  // namespace weir::cli
