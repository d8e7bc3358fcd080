#include <fmt/core.h>

#include <algorithm>

#include "cli/command.h"
#include "cli/list/inventory.h"

namespace weir {
namespace {

/// A device's own words must neither start a line nor steer the terminal.
void print_line(std::string_view indent, std::string text) {
    std::ranges::replace_if(
        text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
    fmt::print("{}{}\n", indent, text);
}

void show_entry(const Value& entry) {
    print_line("  ", entry["title"].as_text());
    std::string facts;
    for (const char* key :
         {"serial", "addresses", "mtu", "link", "speed_mbit", "kernel_driver", "iommu_group", "numa"}) {
        std::string values;
        for (const Value& value : entry[key].items()) {
            values += " " + value.as_text();
        }
        facts += values.empty() ? "" : fmt::format("{}{}{}", facts.empty() ? "" : ", ", key, values);
    }
    if (!facts.empty()) {
        print_line("      # ", facts);
    }
    if (entry.has("note")) {
        print_line("      # ", entry["note"].as_text());
    }
    if (!entry["yaml"].is_null()) {
        print_line("      ", entry["yaml"].as_text());
    }
}

int list(const Arguments& arguments) {
    Value found;
    found.set("usb", inventory::usb_devices());
    found.set("pcie", inventory::pci_devices(arguments.has("--all")));
    found.set("chardev", inventory::device_nodes());
    found.set("network", inventory::network_interfaces());
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(found, 2));
        return 0;
    }
    for (const auto& [key, heading] :
         {std::pair{"usb", "USB"},
          {"pcie", "\nPCIe"},
          {"chardev", "\nCharacter devices"},
          {"network", "\nNetwork (change 6006 to the port that the board sends to)"}}) {
        fmt::print("{}\n{}", heading, found[key].items().empty() ? "  none\n" : "");
        std::ranges::for_each(found[key].items(), show_entry);
    }
    return 0;
}

}  // namespace

Command list_command() {
    return {.name = "list",
            .summary = "Show this host's USB and PCIe devices and NICs, with the YAML that selects each",
            .parameters = {{"--all", "Also show PCIe bridges, disks and other parts of the host"},
                           {"--json", "Print JSON"}},
            .run = list};
}

}  // namespace weir
