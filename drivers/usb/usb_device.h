#pragma once

#include <libusb.h>

#include "core/fd.h"
#include "drivers/usb/usb.h"

namespace weir::drivers {

/// A bulk endpoint, and where it is among a device's interfaces.
struct BulkEndpoint {
    std::uint8_t address = 0;
    std::uint8_t interface = 0;
    std::uint8_t setting = 0;
    std::size_t packet_size = 0;
};

/// The header of a vendor's control request to a device.
struct VendorRequest {
    std::uint8_t request = 0;
    std::uint16_t value = 0;
    std::uint16_t index = 0;
};

/// An open device. It stays dead after an unplug. It has a libusb context of its own, so that two of them
/// share no events, even on one board. One thread uses it.
///
/// Calls block for a second at most, and throw Error with the cause and the cure. `purpose` completes "cannot
/// ...".
class UsbDevice {
public:
    explicit UsbDevice(UsbDeviceInfo info);
    UsbDevice(const UsbDevice&) = delete;
    UsbDevice& operator=(const UsbDevice&) = delete;
    ~UsbDevice();

    const UsbDeviceInfo& info() const { return info_; }
    libusb_context* context() const { return context_.get(); }
    libusb_device_handle* handle() const { return handle_.get(); }

    /// Those of the active configuration, in the order of their descriptors.
    std::vector<BulkEndpoint> bulk_endpoints() const;
    /// Takes the endpoint's interface. With `detach`, a kernel driver gives it up until the device is closed.
    void claim(const BulkEndpoint& endpoint, bool detach);
    void clear_halt(std::uint8_t endpoint);

    /// Each moves all of `data`, or throws.
    void control_in(VendorRequest request, ByteSpan data, std::string_view purpose);
    void control_out(VendorRequest request, ByteView data, std::string_view purpose);
    void bulk_out(std::uint8_t endpoint, ByteView data, std::string_view purpose);

    /// The message for a libusb_error.
    std::string failure_text(std::string_view purpose, int error) const;

private:
    int check(int result, std::string_view purpose) const;
    void control(std::uint8_t direction, VendorRequest request, ByteView data, std::string_view purpose);

    UsbDeviceInfo info_;
    Fd node_;
    std::unique_ptr<libusb_context, void (*)(libusb_context*)> context_{nullptr, libusb_exit};
    std::unique_ptr<libusb_device_handle, void (*)(libusb_device_handle*)> handle_{nullptr, libusb_close};
    std::vector<std::uint8_t> claimed_;
};

}  // namespace weir::drivers
