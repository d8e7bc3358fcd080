#include <fmt/core.h>

#include "cli/command.h"
#include "devices/device_types.h"
#include "drivers/registers/register_config.h"
#include "node/config/schema.h"
#include "transport/channel/channel_config.h"

namespace weir::cli {
namespace {

std::string value_text(const Option& option) {
    // In the order of OptionKind.
    constexpr const char* kinds[] = {"text", "path", "true or false", "count",      "number", "size", "time",
                                     "rate", "",     "map",           "see meaning"};
    std::string text = kinds[static_cast<int>(option.kind)];
    for (const std::string_view choice : option.choices) {
        text += fmt::format("{}`{}`", text.empty() ? "" : ", ", choice);
    }
    if (option.least > 1) {
        text += ", at least " + bound_text(option.kind, option.least);
    }
    if (option.most != UINT64_MAX) {
        text += ", at most " + bound_text(option.kind, option.most);
    }
    return option.many ? text + "; one or a list" : text;
}

void print_rows(const Schema& schema, const std::string& prefix) {
    for (const Option& option : schema) {
        const std::string name = prefix + std::string(option.name);
        const std::string fallback = option.fallback.empty() ? "" : fmt::format("`{}`", option.fallback);
        std::string help;
        for (const char c : option.help) {
            help += c == '|' ? "\\|" : std::string(1, c);
        }
        fmt::print("| `{}` | {} | {} | {} |\n", name, value_text(option),
                   option.required ? "required" : fallback, help);
        print_rows(option.keys, name + ".");
    }
}

void print_section(std::string_view heading, std::string_view summary, const Schema& schema) {
    fmt::print("\n{}\n", heading);
    if (!summary.empty()) {
        fmt::print("\n{}{}\n", summary, summary.ends_with('.') ? "" : ".");
    }
    if (!schema.empty()) {
        fmt::print("\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n");
        print_rows(schema, "");
    }
}

int print_keys(const Arguments& /*arguments*/) {
    fmt::print(
        "# Configuration keys\n\n"
        "This page is the output of `weir keys`. [Configuration](configuration.md) explains values and "
        "units, and\n"
        "[Formats](formats.md) has the keys of a frame format.\n");
    print_section("## The top of the file", "", node::node_schema());
    print_section("## Links", "", node::link_schema());
    print_section("## Devices", "Every device has these keys, and those of its type.",
                  node::common_device_schema());
    print_section("### Channels", "Every device has these too. See [Coming from FairMQ](../start/fairmq.md).",
                  transport::channel_device_schema());
    print_section("### A sub-channel", "FairMQ's spelling of each key is accepted too.",
                  transport::socket_schema());
    for (const runtime::DeviceType* type : devices::device_types()) {
        print_section(fmt::format("### `{}`", type->name), type->summary, type->schema);
    }
    print_section("## Drivers", "A readout's `driver` has a `type`, and the keys of that type.", {});
    for (const readout::DriverType* type : devices::all_driver_types()) {
        print_section(fmt::format("### `{}`", type->name), type->summary, type->schema);
    }
    print_section("## Registers", "The keys of a readout's `registers`.", drivers::registers_schema());
    print_section("### A register in `map`", "A bare number stands for its `address`.",
                  drivers::RegisterMap::schema());
    print_section("### A step of `on_start` or `on_stop`", "", drivers::step_schema());
    for (const drivers::BusType* type : drivers::bus_types()) {
        print_section(fmt::format("### Bus `{}`", type->name), type->summary, type->schema);
    }
    return 0;
}

}  // namespace

Command keys_command() {
    return {.name = "keys",
            .summary = "Print every configuration key, device type and driver, as Markdown",
            .run = print_keys};
}

}  // namespace weir::cli
