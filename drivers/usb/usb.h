#pragma once

#include <vector>

#include "readout/board.h"

namespace weir::drivers {

const readout::DriverType& usb_driver();
const readout::DriverDescription& usb_description();

/// A USB device of this host, as the kernel describes it.
struct UsbDeviceInfo {
    std::uint16_t vendor = 0;
    std::uint16_t product = 0;
    /// The device's own words, which may hold any bytes. Each is empty if it has none.
    std::string manufacturer;
    std::string name;
    std::string serial;
    /// The bus and the ports that lead to it, as the key `path` takes them: "2-1.4".
    std::string path;
    /// The value of `chip` that its ids suggest: "bulk" for unknown ones.
    std::string chip;
    /// In Mbit/s: "480", "5000".
    std::string speed;
    /// Its file in /dev/bus/usb, which changes each time that it is plugged in.
    std::string node;
    /// It has the ids of a Cypress chip that waits for firmware.
    bool unprogrammed = false;
};

/// Every device but the hubs, in order of path. It opens none, and so needs no permission.
std::vector<UsbDeviceInfo> list_usb_devices();

/// The registers of the board that `driver_options` select, through the vendor requests that `bus` names:
/// `read_request`, `write_request` and `byte_order` (little if absent). It claims no interface, and so works
/// beside a running readout. Throws Error with the cause and the cure.
std::shared_ptr<readout::RegisterBus> open_usb_registers(const Value& driver_options, const Value& bus);

/// The same, for a device that has been found already.
std::shared_ptr<readout::RegisterBus> open_usb_registers_of(const UsbDeviceInfo& device, const Value& bus);

/// Which device a `driver` map means.
struct UsbSelection {
    std::optional<std::uint16_t> vendor;
    std::optional<std::uint16_t> product;
    std::string serial;
    std::string path;
    /// The user's, or else the one that the ids suggest.
    std::string chip;

    /// Throws UsageError with the place.
    static UsbSelection parse(const Value& options);

    /// The one device of `present` that matches. Throws Error with the cause and the cure.
    UsbDeviceInfo choose(const std::vector<UsbDeviceInfo>& present) const;
};

/// "0403:601f at 2-1.4".
std::string usb_device_text(const UsbDeviceInfo& device);

/// What to tell the user of a device that is `unprogrammed`.
std::string missing_firmware_text(const UsbDeviceInfo& device);

/// The kernel driver that has an interface: "usbfs" stands for a program. Empty for none.
std::string usb_interface_owner(const UsbDeviceInfo& device, unsigned interface);

/// How much memory the transfers of all programs may take together. 0 is no limit.
ByteCount usbfs_memory_limit();

}  // namespace weir::drivers
