#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "cli/command.h"
#include "core/options/value.h"
#include "devices/device_types.h"
#include "monitoring/summary.h"
#include "readout/driver_description.h"

namespace weir::cli {
namespace {

/// The text may come from a USB device, so its control characters are replaced.
void print_line(std::string_view indent, std::string text) {
    fmt::print("{}{}\n", indent, monitoring::printable(std::move(text)));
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

/// The drivers that can look for boards, in the order of their sections.
std::vector<const readout::DriverDescription*> listing_drivers() {
    std::vector<const readout::DriverDescription*> drivers;
    for (const readout::DriverType* type : devices::all_driver_types()) {
        if (description_of(*type).list != nullptr) {
            drivers.push_back(&description_of(*type));
        }
    }
    std::ranges::stable_sort(drivers, {}, [](const auto* driver) { return driver->section.rank; });
    return drivers;
}

int list(const Arguments& arguments) {
    Value found = Value::map();
    std::vector<readout::ListSection> sections;
    for (const readout::DriverDescription* driver : listing_drivers()) {
        if (!found.has(driver->section.key)) {
            found.set(driver->section.key, Value::list());
            sections.push_back(driver->section);
        }
        const Value entries = driver->list(arguments.has("--all"));
        for (const Value& entry : entries.items()) {
            found.find(driver->section.key)->push(entry);
        }
    }
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(found, 2));
        return 0;
    }
    for (const readout::ListSection& section : sections) {
        const auto entries = found[section.key].items();
        fmt::print("{}{}\n{}", &section == sections.data() ? "" : "\n", section.heading,
                   entries.empty() ? "  none\n" : "");
        std::ranges::for_each(entries, show_entry);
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

}  // namespace weir::cli
