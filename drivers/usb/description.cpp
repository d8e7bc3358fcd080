#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "core/error.h"
#include "core/options/units.h"
#include "core/text.h"
#include "drivers/host/host.h"
#include "drivers/usb/usb.h"

namespace weir::drivers {
namespace {

Value list_boards(bool /*all*/) {
    const std::vector<UsbDeviceInfo> devices = list_usb_devices();
    Value list = Value::list();
    for (const UsbDeviceInfo& device : devices) {
        Value& entry = list.push(Value::map());
        entry.set("title", trimmed(fmt::format("{}  {:04x}:{:04x}  {} {}", device.path, device.vendor,
                                               device.product, device.manufacturer, device.name)));
        entry.set("path", device.path);
        entry.set("vendor", fmt::format("{:04x}", device.vendor));
        entry.set("product", fmt::format("{:04x}", device.product));
        entry.set("manufacturer", text_or_null(device.manufacturer));
        entry.set("name", text_or_null(device.name));
        entry.set("serial", text_or_null(device.serial));
        entry.set("speed_mbit", device.speed.empty() ? Value() : Value(Value(device.speed).as_number()));
        if (device.unprogrammed) {
            entry.set("note", "It has no firmware yet.");
        }
        const auto twins = std::ranges::count_if(devices, [&](const UsbDeviceInfo& other) {
            return other.vendor == device.vendor && other.product == device.product &&
                   other.serial == device.serial;
        });
        const bool by_serial =
            twins == 1 && !device.serial.empty() &&
            std::ranges::all_of(device.serial, [](char c) { return c >= ' ' && c <= '~'; });
        entry.set(
            "yaml",
            driver_yaml("usb", fmt::format("vendor: 0x{:04x}, product: 0x{:04x}, {}: {}, chip: {}",
                                           device.vendor, device.product, by_serial ? "serial" : "path",
                                           to_json(by_serial ? device.serial : device.path), device.chip)));
    }
    return list;
}

void check_board(const CheckedReadout& board, Findings& findings) {
    const UsbSelection wanted = UsbSelection::parse(board.options);
    try {
        const UsbDeviceInfo chosen = wanted.choose(list_usb_devices());
        Finding found{Level::ok, "board", board.device,
                      fmt::format("USB device {} runs at {} Mbit/s", usb_device_text(chosen), chosen.speed)};
        if (chosen.unprogrammed) {
            found = {Level::warning, "board", board.device, missing_firmware_text(chosen), "", "weir list"};
        } else if ((wanted.chip == "ft601" || wanted.chip == "fx3") && chosen.speed == "480") {
            found = {Level::warning,
                     "board",
                     board.device,
                     found.text + ", though its chip has USB 3. Check its cable and its port",
                     "",
                     "lsusb -t"};
        }
        findings.push_back(found);
        Finding& access = findings.emplace_back(access_finding(board.device, chosen.node, R_OK | W_OK));
        if (access.level != Level::ok) {
            access.text += ". To outlast a replug, it needs a line in the udev rules, 60-weir.rules";
        }
    } catch (const Error& error) {
        findings.push_back({Level::problem, "board", board.device, error.what(), "", "weir list"});
    }
}

/// All USB readouts share one allowance.
Finding usb_memory_finding(ByteCount wanted) {
    const ByteCount limit = usbfs_memory_limit();
    const std::string text = "the USB transfers take " + size_text(wanted);
    if (limit == 0 || wanted < limit) {
        return {Level::ok, "usb_memory", "", text};
    }
    return {Level::problem, "usb_memory", "",
            fmt::format("{}, and must stay under the {} that the kernel allows", text, size_text(limit)),
            fmt::format("echo {} | sudo tee /sys/module/usbcore/parameters/usbfs_memory_mb",
                        (limit + wanted) / mib)};
}

void check_shared(std::span<const CheckedReadout> boards, Findings& findings) {
    ByteCount wanted = 0;
    for (const CheckedReadout& board : boards) {
        wanted += board.options["transfers"].as_count() * board.options["transfer_size"].as_size();
    }
    findings.push_back(usb_memory_finding(wanted));
}

}  // namespace

const readout::DriverDescription& usb_description() {
    static const readout::DriverDescription description{
        .starting_keys = {{"vendor", "0x0403"}, {"product", "0x601f"}},
        .list = list_boards,
        .section = {"usb", "USB", 10},
        .check_board = check_board,
        .check_shared = check_shared,
    };
    return description;
}

}  // namespace weir::drivers
