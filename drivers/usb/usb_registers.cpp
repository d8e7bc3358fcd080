#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"
#include "drivers/usb/selection.h"
#include "drivers/usb/usb_device.h"

namespace weir::drivers {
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
