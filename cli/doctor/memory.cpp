#include <fmt/core.h>
#include <sys/resource.h>

#include "cli/doctor/attachment.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/host_files.h"
#include "core/options/units.h"
#include "drivers/dpdk/host_checks.h"
#include "drivers/dpdk/settings.h"

namespace weir::doctor {
namespace {

constexpr ByteCount huge_page = 2 * mib;

Finding huge_page_finding(const NodeConfig& config) {
    ByteCount wanted = 0;
    // What DPDK was told to take, and so cannot do without.
    ByteCount required = 0;
    for (const DeviceConfig& device : config.devices) {
        wanted += round_up(device.memory(), huge_page);
        if (driver_of(device) == "dpdk") {
            const DpdkSettings settings(device.options["driver"]);
            const ByteCount own = settings.has_argument("--no-huge") ? 0 : settings.eal_memory();
            wanted += own;
            required += settings.chooses_memory() ? own : 0;
        }
    }
    const ByteCount free = free_huge_memory();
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
Finding memlock_finding(const DeviceConfig& device) {
    const bool is_dpdk = driver_of(device) == "dpdk";
    // The spare MiB is for a DMA engine's ring.
    const ByteCount wanted =
        device.memory() + (is_dpdk ? DpdkSettings(device.options["driver"]).eal_memory() : mib);
    rlimit limits{};
    ::getrlimit(RLIMIT_MEMLOCK, &limits);
    // The vfio driver raises its soft limit by itself.
    const ByteCount limit = is_dpdk ? limits.rlim_cur : limits.rlim_max;
    if (limit >= wanted || memlock_advice().empty()) {
        return {Level::ok, "memlock", device.name, fmt::format("it may lock {} for DMA", size_text(wanted))};
    }
    return {Level::problem, "memlock", device.name,
            fmt::format("it must lock {} for DMA, but the limit is {}. To raise that for good, set `memlock` "
                        "in /etc/security/limits.conf, or LimitMEMLOCK=infinity in the service",
                        size_text(wanted), size_text(limit)),
            "sudo prlimit --memlock=unlimited --pid $$"};
}

}  // namespace

void check_memory(const Patient& patient, Findings& findings) {
    findings.push_back(huge_page_finding(patient.config));
    for (const DeviceConfig& device : patient.config.devices) {
        const std::string address = pci_address_of(device);
        if (!address.empty() && link_name(pci_folder(address) + "/driver").find("uio") == std::string::npos) {
            findings.push_back(memlock_finding(device));
        }
    }
}

}  // namespace weir::doctor
