#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "cli/command.h"
#include "cli/doctor/attachment.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/host_files.h"
#include "core/error.h"
#include "core/options/units.h"
#include "drivers/dpdk/host_checks.h"
#include "drivers/dpdk/settings.h"
#include "node/config/host.h"

namespace weir::cli::doctor {
namespace {

constexpr ByteCount huge_page = 2 * mib;

Finding huge_page_finding(const node::NodeConfig& config) {
    ByteCount wanted = 0;
    // What DPDK was told to take, and so cannot do without.
    ByteCount required = 0;
    for (const node::DeviceConfig& device : config.devices) {
        wanted += round_up(device.memory(), huge_page);
        if (driver_of(device) == "dpdk") {
            const drivers::DpdkSettings settings(device.options["driver"]);
            const ByteCount own = settings.has_argument("--no-huge") ? 0 : settings.eal_memory();
            wanted += own;
            required += settings.chooses_memory() ? own : 0;
        }
    }
    const ByteCount free = drivers::free_huge_memory();
    const std::string text =
        fmt::format("the node can use {}, and {} is free", size_text(wanted), size_text(free));
    if (free >= wanted) {
        return {Level::ok, "huge_pages", "", text};
    }
    const std::uint64_t pages =
        number_in("/proc/sys/vm/nr_hugepages").value_or(0) + round_up(wanted - free, huge_page) / huge_page;
    // The pools are made first, so they may take what DPDK needs.
    return {required != 0 ? Level::problem : Level::warning, "huge_pages", "",
            text + (required != 0 ? ". With these `eal` arguments, DPDK does not start without them"
                                  : ". Pools get huge pages only as far as the kernel finds room for them"),
            fmt::format("sudo sysctl -w vm.nr_hugepages={}", pages)};
}

/// The IOMMU pins all that a card may write to.
Finding memlock_finding(const node::DeviceConfig& device) {
    const bool is_dpdk = driver_of(device) == "dpdk";
    // The spare MiB is for a DMA engine's ring.
    const ByteCount wanted =
        device.memory() + (is_dpdk ? drivers::DpdkSettings(device.options["driver"]).eal_memory() : mib);
    rlimit limits{};
    ::getrlimit(RLIMIT_MEMLOCK, &limits);
    // The vfio driver raises its soft limit by itself.
    const ByteCount limit = is_dpdk ? limits.rlim_cur : limits.rlim_max;
    if (limit >= wanted || drivers::memlock_advice().empty()) {
        return {Level::ok, "memlock", device.name, fmt::format("it may lock {} for DMA", size_text(wanted))};
    }
    return {Level::problem, "memlock", device.name,
            fmt::format("it must lock {} for DMA, but the limit is {}. To raise that for good, set `memlock` "
                        "in /etc/security/limits.conf, or LimitMEMLOCK=infinity in the service",
                        size_text(wanted), size_text(limit)),
            "sudo prlimit --memlock=unlimited --pid $$"};
}

}  // namespace

void check_memory(const CheckContext& context, Findings& findings) {
    findings.push_back(huge_page_finding(context.config));
    for (const node::DeviceConfig& device : context.config.devices) {
        const std::string address = pci_address_of(device);
        if (!address.empty() && link_name(pci_folder(address) + "/driver").find("uio") == std::string::npos) {
            findings.push_back(memlock_finding(device));
        }
    }
}

namespace {

/// The node that a readout's card is plugged into, where sysfs tells.
std::optional<std::uint64_t> node_of_card(const node::DeviceConfig& device) {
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

void check_placement(const CheckContext& context, const node::DeviceConfig& device, Findings& findings) {
    const std::optional<std::uint64_t> card = node_of_card(device);
    const std::optional<std::uint64_t> node = card ? card : std::optional<std::uint64_t>(device.numa);
    const std::string list =
        node ? first_line(fmt::format("/sys/devices/system/node/node{}/cpulist", *node)) : "";
    if (!node || list.empty()) {
        return;
    }
    const bool cpus_fit =
        device.cpus.empty() ? !card : std::ranges::includes(node::read_cpu_list(list), device.cpus);
    const std::string text = fmt::format("its {} is on NUMA node {}", card ? "card" : "memory", *node);
    if (cpus_fit && device.numa == node) {
        findings.push_back({Level::ok, "numa", device.name, text + ", and nothing ties it to another"});
        return;
    }
    std::string fix = cpus_fit ? context.run_command : context.run_with(device, "cpus", list);
    if (device.numa != node) {
        fix += " --set " + shell_word(fmt::format("devices.{}.numa={}", device.name, *node));
    }
    const char* astray = cpus_fit ? "memory is" : device.numa == node ? "CPUs are" : "CPUs and memory are";
    findings.push_back({Level::warning, "numa", device.name,
                        fmt::format("{}, but its {} not held to that node, which is slower", text, astray),
                        fix});
}

}  // namespace

void check_numa(const CheckContext& context, Findings& findings) {
    if (node::Host::read().numa_nodes.size() < 2) {
        findings.push_back({Level::ok, "numa", "", "this host shows a single NUMA node"});
        return;
    }
    for (const node::DeviceConfig& device : context.config.devices) {
        check_placement(context, device, findings);
    }
}

}  // namespace weir::cli::doctor
