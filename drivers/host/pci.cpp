#include "drivers/host/pci.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "core/error.h"
#include "core/fd.h"
#include "core/text.h"

extern "C" {
#include <pci/pci.h>
}

namespace weir::drivers {
namespace {

/// The vendor's and the device's names, as far as the PCI ID database has them.
std::string pci_name(const std::string& vendor, const std::string& device) {
    static const std::unique_ptr<pci_access, void (*)(pci_access*)> database = [] {
        pci_access* access = ::pci_alloc();
        // With a method named, libpci probes no other.
        access->method = PCI_ACCESS_SYS_BUS_PCI;
        ::pci_init(access);
        return std::unique_ptr<pci_access, void (*)(pci_access*)>(access, ::pci_cleanup);
    }();
    const auto id = [](const std::string& hex) {
        return static_cast<int>(std::strtol(hex.c_str(), nullptr, 16));
    };
    std::string name;
    for (const int part : {PCI_LOOKUP_VENDOR, PCI_LOOKUP_DEVICE}) {
        std::array<char, 256> buffer{};
        if (const char* found = ::pci_lookup_name(database.get(), buffer.data(), buffer.size(),
                                                  part | PCI_LOOKUP_NO_NUMBERS, id(vendor), id(device))) {
            name += fmt::format("{}{}", name.empty() ? "" : " ", found);
        }
    }
    return name;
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

std::string pci_folder(const std::string& address) {
    return "/sys/bus/pci/devices/" + address;
}

std::string pci_number(const std::string& folder, const std::string& attribute) {
    const std::string text = first_line(folder + "/" + attribute);
    return text.substr(std::min<std::size_t>(2, text.size()));
}

bool pins_memory(const std::string& folder) {
    return link_name(folder + "/driver").find("uio") == std::string::npos;
}

Value pci_entry(const std::string& folder) {
    const std::string vendor = pci_number(folder, "vendor");
    const std::string device = pci_number(folder, "device");
    const std::string name = pci_name(vendor, device);
    Value entry;
    entry.set("title", trimmed(fmt::format("{}  {}:{}  {}", base_name(folder), vendor, device, name)));
    entry.set("address", base_name(folder));
    entry.set("vendor", vendor);
    entry.set("device", device);
    entry.set("name", text_or_null(name));
    entry.set("class", pci_number(folder, "class"));
    entry.set("kernel_driver", text_or_null(link_name(folder + "/driver")));
    entry.set("iommu_group", count_or_null(link_name(folder + "/iommu_group")));
    entry.set("numa", count_or_null(first_line(folder + "/numa_node")));
    return entry;
}

std::string vfio_group_of(const std::string& address) {
    const std::string folder = pci_folder(address);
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
    for (const std::string& path : paths_like("/sys/kernel/iommu_groups/" + group + "/devices/*")) {
        const std::string driver = link_name(path + "/driver");
        if (!driver.empty() && driver != "vfio-pci" && driver != "pci-stub" && driver != "pcieport") {
            members += fmt::format("{}{} ({})", members.empty() ? "" : ", ", base_name(path), driver);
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

Finding pci_problem(const CheckedReadout& board, const std::string& address, std::string text) {
    const std::string folder = pci_folder(address);
    const std::string driver = link_name(folder + "/driver");
    Finding finding{Level::problem, "board", board.device, std::move(text)};
    if (::access(folder.c_str(), F_OK) != 0) {
        finding.look = "weir list";
    } else if (link_name(folder + "/iommu_group").empty()) {
        finding.check = "iommu";
        finding.look = "sudo dmesg | grep -i -e DMAR -e IOMMU";
    } else if (driver != "vfio-pci") {
        finding.fix = fmt::format(
            "sudo sh -c 'modprobe vfio-pci && echo vfio-pci > {0}/driver_override && {1}"
            "echo {2} > /sys/bus/pci/drivers_probe'",
            folder, driver.empty() ? "" : fmt::format("echo {} > {}/driver/unbind && ", address, folder),
            address);
        // The rest of the driver's message is a command of its own.
        finding.text = finding.text.substr(0, finding.text.find(". As root"));
    } else {
        finding.look = "sudo lspci -vv -s " + address;
    }
    return finding;
}

void check_vfio_group(const CheckedReadout& board, const std::string& address, Findings& findings) {
    std::string group;
    try {
        group = vfio_group_of(address);
    } catch (const Error& error) {
        findings.push_back(pci_problem(board, address, error.what()));
        return;
    }
    if (const std::string others = members_on_host_drivers(group); others.empty()) {
        findings.push_back({Level::ok, "iommu", board.device,
                            fmt::format("{} is bound to vfio-pci, in IOMMU group {}", address, group)});
    } else {
        findings.push_back(
            {.level = Level::problem,
             .check = "iommu",
             .device = board.device,
             .text = fmt::format("{} shares IOMMU group {} with {}. Bind those to vfio-pci too "
                                 "if the host can spare them, or use another slot",
                                 address, group, others),
             .look = fmt::format("ls -l /sys/kernel/iommu_groups/{}/devices/*/driver", group)});
    }
    const std::string node = "/dev/vfio/" + group;
    for (const std::string& path : {std::string("/dev/vfio/vfio"), node}) {
        Finding& finding = findings.emplace_back(access_finding(board.device, path, R_OK | W_OK));
        if (::access(path.c_str(), F_OK) != 0 && errno == ENOENT) {
            finding.fix = "sudo modprobe vfio-pci";
            finding.look.clear();
        }
    }
    // Opening a group does nothing to its devices.
    if (!Fd(::open(node.c_str(), O_RDWR | O_CLOEXEC)) && errno == EBUSY) {
        findings.push_back(
            {.level = Level::problem,
             .check = "board",
             .device = board.device,
             .text = fmt::format("another process has {}, or a device in its IOMMU group", address),
             .look = "sudo fuser -v " + node});
    }
}

PciCard::PciCard(const std::string& path, int file) : path_(path) {
    struct stat status {};
    const std::size_t name = path.rfind('/') + 1;
    std::string folder;
    if (::fstat(file, &status) == 0 && S_ISCHR(status.st_mode)) {
        folder = fmt::format("/sys/dev/char/{}:{}/device/", major(status.st_rdev), minor(status.st_rdev));
    } else if (path.substr(name).starts_with("resource")) {
        folder = path.substr(0, name);
    } else {
        return;
    }
    configuration_.reset(::open((folder + "config").c_str(), O_RDONLY | O_CLOEXEC));
}

std::string PciCard::trouble() const {
    std::uint16_t command = 0;
    if (!configuration_ ||
        (::pread(configuration_.get(), &command, sizeof command, PCI_COMMAND) == sizeof command &&
         command != UINT16_MAX && (command & PCI_COMMAND_MEMORY) != 0)) {
        return {};
    }
    return fmt::format(
        "the card behind {} does not answer, and its registers read as all ones. Check "
        "its link, and that it is enabled; after an FPGA reload, remove and rescan it",
        path_);
}

}  // namespace weir::drivers
