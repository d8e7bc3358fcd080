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

}  // namespace weir::drivers
