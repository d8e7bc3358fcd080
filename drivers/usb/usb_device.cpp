#include "drivers/usb/usb_device.h"

#include <fcntl.h>
#include <fmt/core.h>

#include "core/error.h"
#include "drivers/usb/selection.h"

namespace weir::drivers {
namespace {

constexpr unsigned timeout_ms = 1000;

std::string_view cause_and_cure(int error) {
    switch (error) {
        case LIBUSB_ERROR_NO_DEVICE:
            return "it was unplugged or reset. Check its cable and power";
        case LIBUSB_ERROR_IO:
        case LIBUSB_ERROR_OVERFLOW:
            return "it was unplugged, or the bus had an error. Check its cable and power";
        case LIBUSB_ERROR_TIMEOUT:
            return "it does not answer. Check that its firmware runs, or plug it in again";
        case LIBUSB_ERROR_PIPE:
            return "it refuses with a stall. Check that the configuration fits its chip and firmware";
        case LIBUSB_ERROR_NO_MEM:
            return "the kernel's memory for USB transfers is used up. Lower 'transfers' or 'transfer_size', "
                   "or "
                   "raise /sys/module/usbcore/parameters/usbfs_memory_mb";
        default:
            return libusb_strerror(error);
    }
}

/// libusb has one pointer type for both directions.
unsigned char* buffer_of(ByteView data) {
    return reinterpret_cast<unsigned char*>(const_cast<std::byte*>(data.data()));
}

}  // namespace

UsbDevice::UsbDevice(UsbDeviceInfo info)
    : info_(std::move(info)), node_(::open(info_.node.c_str(), O_RDWR | O_CLOEXEC)) {
    if (!node_) {
        const int error = errno;
        throw Error(fmt::format(
            "cannot open USB device {} ({}): {}. {}", usb_device_text(info_), info_.node, errno_text(error),
            error == EACCES
                ? "Add a line for these ids, like those of weir's 60-weir.rules, to /etc/udev/rules.d, "
                  "join the group plugdev, and plug the device in again"
                : "Check its cable; a container or a service must be given /dev/bus/usb"));
    }
    [[maybe_unused]] static const int once = libusb_set_option(nullptr, LIBUSB_OPTION_NO_DEVICE_DISCOVERY);
    libusb_context* context = nullptr;
    check(libusb_init(&context), "start libusb for");
    context_.reset(context);
    libusb_device_handle* handle = nullptr;
    check(libusb_wrap_sys_device(context, node_.get(), &handle), "open");
    handle_.reset(handle);
}

UsbDevice::~UsbDevice() {
    for (const std::uint8_t interface : claimed_) {
        libusb_release_interface(handle(), interface);
    }
}

std::vector<BulkEndpoint> UsbDevice::bulk_endpoints() const {
    libusb_config_descriptor* config = nullptr;
    check(libusb_get_active_config_descriptor(libusb_get_device(handle()), &config),
          "find a configuration of");
    const std::unique_ptr<libusb_config_descriptor, void (*)(libusb_config_descriptor*)> owner(
        config, libusb_free_config_descriptor);
    std::vector<BulkEndpoint> found;
    for (const libusb_interface& interface : std::span(config->interface, config->bNumInterfaces)) {
        for (const auto& setting : std::span(interface.altsetting, interface.num_altsetting)) {
            for (const auto& endpoint : std::span(setting.endpoint, setting.bNumEndpoints)) {
                const std::size_t packet_size = endpoint.wMaxPacketSize & 0x7ffU;
                if ((endpoint.bmAttributes & LIBUSB_TRANSFER_TYPE_MASK) == LIBUSB_TRANSFER_TYPE_BULK &&
                    packet_size != 0) {
                    found.push_back({endpoint.bEndpointAddress, setting.bInterfaceNumber,
                                     setting.bAlternateSetting, packet_size});
                }
            }
        }
    }
    return found;
}

void UsbDevice::claim(const BulkEndpoint& endpoint, bool detach) {
    libusb_set_auto_detach_kernel_driver(handle(), detach ? 1 : 0);
    const int result = libusb_claim_interface(handle(), endpoint.interface);
    if (result == LIBUSB_ERROR_BUSY) {
        const std::string owner = usb_interface_owner(info_, endpoint.interface);
        throw Error(fmt::format(
            "cannot claim interface {} of USB device {}: {}", endpoint.interface, usb_device_text(info_),
            owner.empty() || owner == "usbfs"
                ? fmt::format("another program or readout has it. End that one: `fuser {}` names it",
                              info_.node)
                : fmt::format("the kernel driver {} has it. Set 'detach: true' to take it over", owner)));
    }
    check(result, "claim");
    claimed_.push_back(endpoint.interface);
    if (endpoint.setting != 0) {
        check(libusb_set_interface_alt_setting(handle(), endpoint.interface, endpoint.setting),
              "choose the alternate setting of");
    }
}

void UsbDevice::clear_halt(std::uint8_t endpoint) {
    check(libusb_clear_halt(handle(), endpoint), "clear a stall of");
}

void UsbDevice::control_in(VendorRequest request, ByteSpan data, std::string_view purpose) {
    control(LIBUSB_ENDPOINT_IN, request, data, purpose);
}

void UsbDevice::control_out(VendorRequest request, ByteView data, std::string_view purpose) {
    control(LIBUSB_ENDPOINT_OUT, request, data, purpose);
}

void UsbDevice::control(std::uint8_t direction, VendorRequest request, ByteView data,
                        std::string_view purpose) {
    const int moved =
        check(libusb_control_transfer(handle(), direction | LIBUSB_REQUEST_TYPE_VENDOR, request.request,
                                      request.value, request.index, buffer_of(data),
                                      static_cast<std::uint16_t>(data.size()), timeout_ms),
              purpose);
    if (static_cast<std::size_t>(moved) != data.size()) {
        throw Error(fmt::format("cannot {} USB device {}: request {:#04x} moved {} bytes instead of {}",
                                purpose, usb_device_text(info_), request.request, moved, data.size()));
    }
}

void UsbDevice::bulk_out(std::uint8_t endpoint, ByteView data, std::string_view purpose) {
    int moved = 0;
    check(libusb_bulk_transfer(handle(), endpoint, buffer_of(data), static_cast<int>(data.size()), &moved,
                               timeout_ms),
          purpose);
}

std::string UsbDevice::failure_text(std::string_view purpose, int error) const {
    return fmt::format("cannot {} USB device {}: {}", purpose, usb_device_text(info_), cause_and_cure(error));
}

int UsbDevice::check(int result, std::string_view purpose) const {
    if (result < 0) {
        throw Error(failure_text(purpose, result));
    }
    return result;
}

}  // namespace weir::drivers
