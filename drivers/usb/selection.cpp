#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "core/fd.h"
#include "core/text.h"
#include "drivers/host/host.h"
#include "drivers/usb/usb.h"

// Devices are found in sysfs. libusb's own list learns of a replug only from udevd, which a container lacks,
// and gives a serial number only to those who may open the device.

namespace weir::drivers {
namespace {

constexpr std::string_view devices_folder = "/sys/bus/usb/devices";
constexpr unsigned hub_class = 9;

struct KnownIds {
    std::uint16_t vendor;
    std::uint16_t product;
    std::string_view chip;
    bool unprogrammed = false;
};

constexpr std::array<KnownIds, 7> known_ids{{
    {0x0403, 0x6014, "ft232h"},
    {0x0403, 0x6010, "ft2232h"},
    {0x0403, 0x601f, "ft601"},
    {0x0403, 0x601e, "ft601"},
    {0x04b4, 0x00f1, "fx3"},
    {0x04b4, 0x00f3, "fx3", true},
    {0x04b4, 0x8613, "bulk", true},
}};

KnownIds identify(std::uint16_t vendor, std::uint16_t product) {
    const auto* found = std::ranges::find_if(
        known_ids, [&](const KnownIds& ids) { return ids.vendor == vendor && ids.product == product; });
    return found != known_ids.end() ? *found : KnownIds{vendor, product, "bulk"};
}

/// An attribute without its last newline. A device's own words may hold others. Empty if it cannot be read.
std::string read_attribute(const std::string& path) {
    const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::array<char, 512> text{};
    const ssize_t size = file ? ::read(file.get(), text.data(), text.size()) : 0;
    return {text.data(), static_cast<std::size_t>(std::max<ssize_t>(size - 1, 0))};
}

std::optional<unsigned> to_number(std::string_view text, int base) {
    unsigned number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
    return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

bool is_port_path(std::string_view text) {
    for (char separator = '-';; separator = '.') {
        const std::size_t at = text.find(separator);
        if (!to_number(text.substr(0, at), 10)) {
            return false;
        }
        if (at == std::string_view::npos) {
            return separator == '.';
        }
        text.remove_prefix(at + 1);
    }
}

std::optional<UsbDeviceInfo> describe(const std::string& path) {
    const auto attribute = [&](std::string_view name) {
        return read_attribute(fmt::format("{}/{}/{}", devices_folder, path, name));
    };
    const auto vendor = to_number(attribute("idVendor"), 16);
    const auto product = to_number(attribute("idProduct"), 16);
    const auto bus = to_number(attribute("busnum"), 10);
    const auto address = to_number(attribute("devnum"), 10);
    if (!vendor || !product || !bus || !address || to_number(attribute("bDeviceClass"), 16) == hub_class) {
        return std::nullopt;
    }
    const KnownIds ids = identify(static_cast<std::uint16_t>(*vendor), static_cast<std::uint16_t>(*product));
    return UsbDeviceInfo{.vendor = ids.vendor,
                         .product = ids.product,
                         .manufacturer = attribute("manufacturer"),
                         .name = attribute("product"),
                         .serial = attribute("serial"),
                         .path = path,
                         .chip = std::string(ids.chip),
                         .speed = attribute("speed"),
                         .node = fmt::format("/dev/bus/usb/{:03}/{:03}", *bus, *address),
                         .unprogrammed = ids.unprogrammed};
}

/// Whether an id is written as lsusb prints it, and could not be meant as decimal: 0403, 601f.
bool is_bare_hex(const Value& id) {
    const std::string text = id.is_null() ? "" : id.as_text();
    return text.size() == 4 && to_number(text, 16) && (text[0] == '0' || !to_number(text, 10));
}

std::optional<std::uint16_t> parse_id(const Value& id, bool bare_hex) {
    if (id.is_null()) {
        return std::nullopt;
    }
    const std::string text = id.as_text();
    const bool prefixed = text.starts_with("0x") || text.starts_with("0X");
    const auto number =
        to_number(text.substr(prefixed ? 2 : 0), prefixed || (bare_hex && text.size() == 4) ? 16 : 10);
    if (!number || *number > UINT16_MAX) {
        id.fail(fmt::format("expected a USB id of 16 bits, such as 0x0403, but found {}", id.describe()));
    }
    return static_cast<std::uint16_t>(*number);
}

std::string wanted_text(const UsbSelection& wanted) {
    const auto id = [](std::optional<std::uint16_t> number) {
        return number ? fmt::format("{:04x}", *number) : "*";
    };
    return (wanted.vendor || wanted.product ? " " + id(wanted.vendor) + ":" + id(wanted.product) : "") +
           (wanted.serial.empty() ? "" : " with serial " + in_quotes(wanted.serial)) +
           (wanted.path.empty() ? "" : " at " + wanted.path);
}

std::string list_text(const std::vector<UsbDeviceInfo>& devices) {
    std::string text;
    for (const UsbDeviceInfo& device : devices) {
        text += (text.empty() ? "" : ", ") + usb_device_text(device) +
                (device.serial.empty() ? "" : " with serial " + in_quotes(device.serial));
    }
    return text;
}

}  // namespace

std::vector<UsbDeviceInfo> list_usb_devices() {
    std::vector<UsbDeviceInfo> devices;
    for (const std::string& folder : paths_like(fmt::format("{}/*", devices_folder))) {
        const std::string path = base_name(folder);
        if (auto device = is_port_path(path) ? describe(path) : std::nullopt) {
            devices.push_back(std::move(*device));
        }
    }
    std::ranges::sort(devices, {}, &UsbDeviceInfo::path);
    return devices;
}

UsbSelection UsbSelection::parse(const Value& options) {
    const auto text = [&](std::string_view key) {
        return options[key].is_null() ? "" : options[key].as_text();
    };
    const bool bare_hex = is_bare_hex(options["vendor"]) || is_bare_hex(options["product"]);
    UsbSelection wanted{parse_id(options["vendor"], bare_hex), parse_id(options["product"], bare_hex),
                        text("serial"), text("path"), text("chip")};
    if (!wanted.path.empty() && !is_port_path(wanted.path)) {
        options["path"].fail(
            fmt::format("expected a USB bus and its ports, such as 2-1.4, but found {}: `weir list` shows "
                        "each device's path",
                        options["path"].describe()));
    }
    if (wanted.chip.empty()) {
        wanted.chip = identify(wanted.vendor.value_or(0), wanted.product.value_or(0)).chip;
    }
    if (wanted.vendor || wanted.product || !wanted.serial.empty() || !wanted.path.empty()) {
        return wanted;
    }
    // A Cypress chip has whatever ids its firmware gives it.
    if (!wanted.chip.starts_with("ft")) {
        options.fail(
            "the usb driver needs 'vendor' and 'product', 'serial' or 'path': `weir list` shows them");
    }
    const KnownIds& usual = *std::ranges::find(known_ids, wanted.chip, &KnownIds::chip);
    wanted.vendor = usual.vendor;
    wanted.product = usual.product;
    return wanted;
}

UsbDeviceInfo UsbSelection::choose(const std::vector<UsbDeviceInfo>& present) const {
    std::vector<UsbDeviceInfo> matching;
    std::vector<UsbDeviceInfo> alike;
    std::string firmware;
    for (const UsbDeviceInfo& device : present) {
        const bool same_ids = vendor.value_or(device.vendor) == device.vendor &&
                              product.value_or(device.product) == device.product;
        const bool same_path = path.empty() || path == device.path;
        if (same_ids && same_path && (serial.empty() || serial == device.serial)) {
            matching.push_back(device);
        } else if (device.unprogrammed && same_path && !chip.starts_with("ft")) {
            firmware = missing_firmware_text(device);
        } else if (same_ids) {
            alike.push_back(device);
        }
    }
    if (matching.size() == 1) {
        return matching.front();
    }
    if (!matching.empty()) {
        throw Error(fmt::format("{} USB devices match: choose one with 'serial' or 'path'. They are {}",
                                matching.size(), list_text(matching)));
    }
    throw Error(
        fmt::format("there is no USB device{}. {}{}", wanted_text(*this),
                    firmware.empty() ? "Check its cable and power, and compare with `weir list`" : firmware,
                    alike.empty() ? "" : ". This host has " + list_text(alike)));
}

std::string usb_device_text(const UsbDeviceInfo& device) {
    return fmt::format("{:04x}:{:04x} at {}", device.vendor, device.product, device.path);
}

std::string missing_firmware_text(const UsbDeviceInfo& device) {
    return fmt::format(
        "Device {} has the ids of a Cypress chip without firmware: load the board's firmware, "
        "for example with fxload",
        usb_device_text(device));
}

std::string usb_interface_owner(const UsbDeviceInfo& device, unsigned interface) {
    const std::string folder = fmt::format("{}/{}", devices_folder, device.path);
    return link_name(
        fmt::format("{}:{}.{}/driver", folder, first_line(folder + "/bConfigurationValue"), interface));
}

ByteCount usbfs_memory_limit() {
    return number_in("/sys/module/usbcore/parameters/usbfs_memory_mb").value_or(0) * mib;
}

}  // namespace weir::drivers
