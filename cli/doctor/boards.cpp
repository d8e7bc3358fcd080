#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/doctor/attachment.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/host_files.h"
#include "core/error.h"
#include "core/fd.h"
#include "core/options/units.h"
#include "drivers/dpdk/host_checks.h"
#include "drivers/usb/selection.h"
#include "drivers/vfio/pci_sysfs.h"

namespace weir::cli::doctor {
namespace {

/// What a driver says of a PCI function that it cannot have, with the command for that state.
Finding pci_problem(const node::DeviceConfig& device, const std::string& address, std::string text) {
    const std::string folder = pci_folder(address);
    const std::string driver = link_name(folder + "/driver");
    Finding finding{Level::problem, "board", device.name, std::move(text)};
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

void check_vfio_group(const node::DeviceConfig& device, const std::string& address, Findings& findings) {
    std::string group;
    try {
        group = drivers::vfio_group_of(address);
    } catch (const Error& error) {
        findings.push_back(pci_problem(device, address, error.what()));
        return;
    }
    if (const std::string others = drivers::members_on_host_drivers(group); others.empty()) {
        findings.push_back({Level::ok, "iommu", device.name,
                            fmt::format("{} is bound to vfio-pci, in IOMMU group {}", address, group)});
    } else {
        findings.push_back(
            {.level = Level::problem,
             .check = "iommu",
             .device = device.name,
             .text = fmt::format("{} shares IOMMU group {} with {}. Bind those to vfio-pci too "
                                 "if the host can spare them, or use another slot",
                                 address, group, others),
             .look = fmt::format("ls -l /sys/kernel/iommu_groups/{}/devices/*/driver", group)});
    }
    const std::string node = "/dev/vfio/" + group;
    for (const std::string& path : {std::string("/dev/vfio/vfio"), node}) {
        Finding& finding = findings.emplace_back(access_finding(device.name, path, R_OK | W_OK));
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
             .device = device.name,
             .text = fmt::format("another process has {}, or a device in its IOMMU group", address),
             .look = "sudo fuser -v " + node});
    }
}

void check_dpdk(const node::DeviceConfig& device, Findings& findings) {
    const drivers::DpdkSettings settings(device.options["driver"]);
    if (settings.nic_is_pci && link_name(pci_folder(settings.nic) + "/driver") == "vfio-pci") {
        check_vfio_group(device, settings.nic, findings);
    } else if (settings.nic.empty()) {
        findings.push_back({.level = Level::warning,
                            .check = "board",
                            .device = device.name,
                            .text = "DPDK chooses the NIC, so it was not checked: name it with `nic`",
                            .look = "weir list"});
    } else if (const std::string obstacle = drivers::nic_obstacle(settings); obstacle.empty()) {
        findings.push_back({Level::ok, "board", device.name, "nothing keeps DPDK from " + settings.nic});
    } else if (settings.nic_is_pci) {
        findings.push_back(pci_problem(device, settings.nic, obstacle));
    } else {
        findings.push_back({.level = Level::problem,
                            .check = "board",
                            .device = device.name,
                            .text = obstacle,
                            .look = "weir list"});
    }
}

void check_usb(const node::DeviceConfig& device, Findings& findings) {
    const drivers::UsbSelection wanted = drivers::UsbSelection::parse(device.options["driver"]);
    try {
        const drivers::UsbDeviceInfo board = wanted.choose(drivers::list_usb_devices());
        Finding found{
            Level::ok, "board", device.name,
            fmt::format("USB device {} runs at {} Mbit/s", drivers::usb_device_text(board), board.speed)};
        if (board.unprogrammed) {
            found = {Level::warning, "board", device.name, drivers::missing_firmware_text(board), "",
                     "weir list"};
        } else if ((wanted.chip == "ft601" || wanted.chip == "fx3") && board.speed == "480") {
            found = {Level::warning,
                     "board",
                     device.name,
                     found.text + ", though its chip has USB 3. Check its cable and its port",
                     "",
                     "lsusb -t"};
        }
        findings.push_back(found);
        Finding& access = findings.emplace_back(access_finding(device.name, board.node, R_OK | W_OK));
        if (access.level != Level::ok) {
            access.text += ". To outlast a replug, it needs a line in the udev rules, 60-weir.rules";
        }
    } catch (const Error& error) {
        findings.push_back({Level::problem, "board", device.name, error.what(), "", "weir list"});
    }
}

/// All USB readouts share one allowance.
Finding usb_memory_finding(ByteCount wanted) {
    const ByteCount limit = drivers::usbfs_memory_limit();
    const std::string text = "the USB transfers take " + size_text(wanted);
    if (limit == 0 || wanted < limit) {
        return {Level::ok, "usb_memory", "", text};
    }
    return {Level::problem, "usb_memory", "",
            fmt::format("{}, and must stay under the {} that the kernel allows", text, size_text(limit)),
            fmt::format("echo {} | sudo tee /sys/module/usbcore/parameters/usbfs_memory_mb",
                        (limit + wanted) / mib)};
}

Finding chardev_finding(const node::DeviceConfig& device) {
    const std::string path = device.options["driver"]["path"].as_text();
    struct stat status {};
    const int cause = ::stat(path.c_str(), &status) == 0 ? 0 : errno;
    if (cause == ENOENT && path.starts_with("/dev/")) {
        return {Level::problem,
                "board",
                device.name,
                fmt::format("there is no {}. Load the board's kernel driver", path),
                "",
                "weir list"};
    }
    if (cause == ENOENT) {
        return {Level::problem, "board", device.name, "there is no " + path, "mkfifo " + shell_word(path)};
    }
    if (cause == 0 && !S_ISCHR(status.st_mode) && !S_ISFIFO(status.st_mode)) {
        return {Level::problem,
                "board",
                device.name,
                path + " is neither a character device nor a FIFO. To play a file, use --replay",
                "",
                "ls -ld " + shell_word(path)};
    }
    return access_finding(device.name, path, R_OK);
}

}  // namespace

void check_boards(const CheckContext& context, Findings& findings) {
    ByteCount usb_transfers = 0;
    for (const node::DeviceConfig& device : context.config.devices) {
        const std::string_view driver = driver_of(device);
        if (driver == "vfio") {
            check_vfio_group(device, pci_address_of(device), findings);
        } else if (driver == "dpdk") {
            check_dpdk(device, findings);
        } else if (driver == "usb") {
            check_usb(device, findings);
            const Value& options = device.options["driver"];
            usb_transfers += options["transfers"].as_count() * options["transfer_size"].as_size();
        } else if (driver == "chardev") {
            findings.push_back(chardev_finding(device));
        }
        if (const Value& bar = device.options["registers"]["bus"]["path"]; !bar.is_null()) {
            findings.push_back(access_finding(device.name, bar.as_text(), R_OK | W_OK));
        }
    }
    if (usb_transfers != 0) {
        findings.push_back(usb_memory_finding(usb_transfers));
    }
}

}  // namespace weir::cli::doctor
