#pragma once

#include "drivers/usb/usb.h"

namespace weir::drivers {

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
