#include "drivers/usb/usb_device.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"
#include "drivers/usb/usb.h"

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

namespace {

std::uint8_t request_number(const Value& bus, std::string_view key) {
    if (bus[key].is_null() || bus[key].as_count() > UINT8_MAX) {
        bus.fail(fmt::format("a usb bus needs '{}', the number of a vendor request from 0 to 255", key));
    }
    return static_cast<std::uint8_t>(bus[key].as_count());
}

/// It opens the device a second time, so its thread never meets the readout's transfers.
class UsbRegisters final : public readout::RegisterBus {
public:
    UsbRegisters(const UsbDeviceInfo& device, const Value& bus)
        : read_request_(request_number(bus, "read_request")),
          write_request_(request_number(bus, "write_request")),
          big_endian_(!bus["byte_order"].is_null() && bus["byte_order"].as_text() == "big"),
          device_(device) {}

    std::uint64_t read(std::uint64_t address, unsigned size) override {
        std::uint64_t value = 0;
        const ByteSpan data = low_bytes(value, size);
        device_.control_in(request(read_request_, address), data,
                           fmt::format("read register {:#x} of", address));
        if (big_endian_) {
            std::ranges::reverse(data);
        }
        return value;
    }

    void write(std::uint64_t address, unsigned size, std::uint64_t value) override {
        const ByteSpan data = low_bytes(value, size);
        if (big_endian_) {
            std::ranges::reverse(data);
        }
        device_.control_out(request(write_request_, address), data,
                            fmt::format("write register {:#x} of", address));
    }

private:
    static ByteSpan low_bytes(std::uint64_t& value, unsigned size) {
        if (size == 0 || size > sizeof value) {
            throw Error(fmt::format("a register has 1 to 8 bytes, not {}", size));
        }
        return std::as_writable_bytes(std::span(&value, 1)).first(size);
    }

    static VendorRequest request(std::uint8_t number, std::uint64_t address) {
        if (address > UINT32_MAX) {
            throw Error(fmt::format("address {:#x} does not fit the 32 bits of a USB request", address));
        }
        return {number, static_cast<std::uint16_t>(address), static_cast<std::uint16_t>(address >> 16)};
    }

    std::uint8_t read_request_;
    std::uint8_t write_request_;
    bool big_endian_;
    UsbDevice device_;
};

}  // namespace

std::shared_ptr<readout::RegisterBus> open_usb_registers_of(const UsbDeviceInfo& device, const Value& bus) {
    return std::make_shared<UsbRegisters>(device, bus);
}

std::shared_ptr<readout::RegisterBus> open_usb_registers(const Value& driver_options, const Value& bus) {
    return open_usb_registers_of(UsbSelection::parse(driver_options).choose(list_usb_devices()), bus);
}

}  // namespace weir::drivers
