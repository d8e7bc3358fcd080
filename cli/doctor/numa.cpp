#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "cli/doctor/attachment.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/host_files.h"
#include "cli/shell_word.h"
#include "core/error.h"
#include "node/config/host.h"

namespace weir::doctor {
namespace {

/// The node that a readout's card is plugged into, where sysfs tells.
std::optional<std::uint64_t> node_of_card(const DeviceConfig& device) {
    if (const std::string address = pci_address_of(device); !address.empty()) {
        return number_in(pci_folder(address) + "/numa_node");
    }
    if (driver_of(device) == "chardev") {
        struct stat status {};
        ::stat(device.options["driver"]["path"].as_text().c_str(), &status);
        return number_in(fmt::format("/sys/dev/char/{}:{}/device/numa_node", major(status.st_rdev),
                                     minor(status.st_rdev)));
    }
    try {
        const std::vector<std::string> names = interfaces_of(device);
        return names.size() == 1 ? number_in("/sys/class/net/" + names[0] + "/device/numa_node")
                                 : std::nullopt;
    } catch (const Error&) {
        // check_network() reports that.
        return std::nullopt;
    }
}

void check_placement(const Patient& patient, const DeviceConfig& device, Findings& findings) {
    const std::optional<std::uint64_t> card = node_of_card(device);
    const std::optional<std::uint64_t> node = card ? card : std::optional<std::uint64_t>(device.numa);
    const std::string list =
        node ? first_line(fmt::format("/sys/devices/system/node/node{}/cpulist", *node)) : "";
    if (!node || list.empty()) {
        return;
    }
    const bool cpus_fit =
        device.cpus.empty() ? !card : std::ranges::includes(read_cpu_list(list), device.cpus);
    const std::string text = fmt::format("its {} is on NUMA node {}", card ? "card" : "memory", *node);
    if (cpus_fit && device.numa == node) {
        findings.push_back({Level::ok, "numa", device.name, text + ", and nothing ties it to another"});
        return;
    }
    std::string fix = cpus_fit ? patient.run_command : patient.run_with(device, "cpus", list);
    if (device.numa != node) {
        fix += " --set " + shell_word(fmt::format("devices.{}.numa={}", device.name, *node));
    }
    const char* astray = cpus_fit ? "memory is" : device.numa == node ? "CPUs are" : "CPUs and memory are";
    findings.push_back({Level::warning, "numa", device.name,
                        fmt::format("{}, but its {} not held to that node, which is slower", text, astray),
                        fix});
}

}  // namespace

void check_numa(const Patient& patient, Findings& findings) {
    if (Host::read().numa_nodes.size() < 2) {
        findings.push_back({Level::ok, "numa", "", "this host shows a single NUMA node"});
        return;
    }
    for (const DeviceConfig& device : patient.config.devices) {
        check_placement(patient, device, findings);
    }
}

}  // namespace weir::doctor
