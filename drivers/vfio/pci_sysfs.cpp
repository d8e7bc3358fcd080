#include "drivers/vfio/pci_sysfs.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <memory>
#include <span>

#include "core/error.h"
#include "core/fd.h"
#include "core/text.h"

namespace weir::drivers {
namespace {

std::string last_part(std::string_view path) {
    return std::string(path.substr(path.rfind('/') + 1));
}

/// Empty if there is no such link.
std::string link_name(const std::string& path) {
    std::array<char, PATH_MAX> target{};
    return ::readlink(path.c_str(), target.data(), target.size() - 1) > 0 ? last_part(target.data()) : "";
}

bool reads_all_ones(const std::string& folder) {
    const Fd config(::open((folder + "/config").c_str(), O_RDONLY | O_CLOEXEC));
    // Not the vendor's id, which is all ones in a healthy virtual function.
    constexpr off_t class_and_revision = 8;
    std::uint32_t word = 0;
    return config && ::pread(config.get(), &word, sizeof word, class_and_revision) == sizeof word &&
           word == UINT32_MAX;
}

}  // namespace

std::string parse_pci_address(const Value& address) {
    const std::string given = lower_case(trimmed(address.as_text()));
    const std::string text = std::ranges::count(given, ':') == 1 ? "0:" + given : given;
    unsigned domain = 0;
    unsigned bus = 0;
    unsigned slot = 0;
    unsigned function = 0;
    char more = 0;
    if (text.find_first_not_of("0123456789abcdef:.") != std::string::npos ||
        std::sscanf(text.c_str(), "%8x:%2x:%2x.%1x%c", &domain, &bus, &slot, &function, &more) != 4 ||
        slot > 31 || function > 7) {
        address.fail(
            fmt::format("{} is not a PCI address such as 0000:03:00.0: `weir list` shows this host's",
                        in_quotes(address.as_text())));
    }
    return fmt::format("{:04x}:{:02x}:{:02x}.{}", domain, bus, slot, function);
}

std::string vfio_group_of(const std::string& address) {
    const std::string folder = "/sys/bus/pci/devices/" + address;
    if (::access(folder.c_str(), F_OK) != 0) {
        throw Error(
            fmt::format("there is no PCI device {}. `weir list` shows those of this host. If the FPGA was "
                        "loaded after boot, run `echo 1 > /sys/bus/pci/rescan`",
                        address));
    }
    std::string group = link_name(folder + "/iommu_group");
    if (group.empty()) {
        throw Error(fmt::format(
            "PCI device {} is in no IOMMU group, so the IOMMU is off or absent. Enable VT-d or AMD-Vi in the "
            "firmware, and on Intel boot with intel_iommu=on. Without an IOMMU, use the chardev driver",
            address));
    }
    if (const std::string driver = link_name(folder + "/driver"); driver != "vfio-pci") {
        throw Error(fmt::format(
            "PCI device {0} is bound to {1}, and must be bound to vfio-pci. As root, run `modprobe vfio-pci; "
            "echo vfio-pci > {2}/driver_override; {3}echo {0} > /sys/bus/pci/drivers_probe`",
            address, driver.empty() ? "no driver" : driver, folder,
            driver.empty() ? "" : fmt::format("echo {} > {}/driver/unbind; ", address, folder)));
    }
    // The kernel would save the ones as the card's configuration, and restore them later.
    if (reads_all_ones(folder)) {
        throw Error(all_ones_text(address));
    }
    return group;
}

std::string members_on_host_drivers(const std::string& group) {
    std::string members;
    glob_t found{};
    ::glob(("/sys/kernel/iommu_groups/" + group + "/devices/*").c_str(), 0, nullptr, &found);
    const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, ::globfree);
    for (const std::string path : std::span(found.gl_pathv, found.gl_pathc)) {
        const std::string driver = link_name(path + "/driver");
        if (!driver.empty() && driver != "vfio-pci" && driver != "pci-stub" && driver != "pcieport") {
            members += fmt::format("{}{} ({})", members.empty() ? "" : ", ", last_part(path), driver);
        }
    }
    return members;
}

std::string all_ones_text(const std::string& address) {
    return fmt::format(
        "PCI device {0} is lost: its registers read as all ones. Its link is down or its FPGA was reloaded. "
        "Check its power and cooling. If it stays away, run `echo 1 > /sys/bus/pci/devices/{0}/remove; echo "
        "1 > /sys/bus/pci/rescan` and bind it to vfio-pci again",
        address);
}

}  // namespace weir::drivers
