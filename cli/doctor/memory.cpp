#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>

#include "cli/doctor/checks.h"
#include "core/options/units.h"
#include "core/shell.h"
#include "node/config/host.h"

namespace weir::cli::doctor {
namespace {

constexpr ByteCount huge_page = 2 * mib;

Finding huge_page_finding(const CheckContext& context) {
    ByteCount wanted = 0;
    std::string_view failure;
    for (const node::DeviceConfig& device : context.config.devices) {
        const readout::HostUse& use = context.use_of(device);
        wanted += round_up(device.memory(), huge_page) + use.huge_pages;
        failure = failure.empty() ? use.without_huge_pages : failure;
    }
    const ByteCount free = drivers::free_huge_memory();
    const std::string text =
        fmt::format("the node can use {}, and {} is free", size_text(wanted), size_text(free));
    if (free >= wanted) {
        return {Level::ok, "huge_pages", "", text};
    }
    const std::uint64_t pages = drivers::number_in("/proc/sys/vm/nr_hugepages").value_or(0) +
                                round_up(wanted - free, huge_page) / huge_page;
    // The pools are made first, so they may take the pages that a driver cannot do without.
    return {failure.empty() ? Level::warning : Level::problem, "huge_pages", "",
            fmt::format("{}. {}", text,
                        failure.empty() ? "Pools get huge pages only as far as the kernel finds room for them"
                                        : failure),
            fmt::format("sudo sysctl -w vm.nr_hugepages={}", pages)};
}

/// The IOMMU pins all that a card may write to.
Finding memlock_finding(const node::DeviceConfig& device, ByteCount wanted, bool raises_limit) {
    rlimit limits{};
    ::getrlimit(RLIMIT_MEMLOCK, &limits);
    const ByteCount limit = raises_limit ? limits.rlim_max : limits.rlim_cur;
    if (limit >= wanted || drivers::may_lock_any_memory()) {
        return {Level::ok, "memlock", device.name, fmt::format("it may lock {} for DMA", size_text(wanted))};
    }
    return {Level::problem, "memlock", device.name,
            fmt::format("it must lock {} for DMA, but the limit is {}. To raise that for good, set `memlock` "
                        "in /etc/security/limits.conf, or LimitMEMLOCK=infinity in the service",
                        size_text(wanted), size_text(limit)),
            "sudo prlimit --memlock=unlimited --pid $$"};
}

/// The NUMA node that a board's card is plugged into, where sysfs tells.
std::optional<std::uint64_t> node_of_card(const readout::HostUse& use) {
    if (!use.card.empty()) {
        return drivers::number_in(use.card + "/numa_node");
    }
    return use.interface.empty()
               ? std::nullopt
               : drivers::number_in("/sys/class/net/" + use.interface + "/device/numa_node");
}

void check_placement(const CheckContext& context, const node::DeviceConfig& device, Findings& findings) {
    const std::optional<std::uint64_t> card = node_of_card(context.use_of(device));
    const std::optional<std::uint64_t> node = card ? card : std::optional<std::uint64_t>(device.numa);
    const std::string list =
        node ? drivers::first_line(fmt::format("/sys/devices/system/node/node{}/cpulist", *node)) : "";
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

void check_memory(const CheckContext& context, Findings& findings) {
    findings.push_back(huge_page_finding(context));
    for (const node::DeviceConfig& device : context.config.devices) {
        if (const readout::HostUse& use = context.use_of(device); use.locked) {
            findings.push_back(memlock_finding(device, device.memory() + *use.locked, use.raises_lock_limit));
        }
    }
}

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
