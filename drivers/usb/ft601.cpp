#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"
#include "drivers/usb/chip.h"
#include "drivers/usb/selection.h"

// FTDI does not publish this protocol. The order of commands is the one that LimeSuite uses.

namespace weir {
namespace {

constexpr std::uint8_t command_endpoint = 0x01;
constexpr VendorRequest read_configuration{0xcf, 1, 0};
constexpr std::size_t configuration_size = 152;
constexpr std::size_t channels_offset = 139;
/// How many channels send to the host, for each value of that byte: four, two, one, OUT alone, IN alone.
constexpr std::array<unsigned, 5> channels_in{4, 2, 1, 0, 1};

enum class Action : std::uint8_t { abort = 0, stream = 2, flush = 3 };

struct Command {
    std::uint32_t counter;
    std::uint8_t endpoint;
    Action action;
    std::uint16_t unused;
    std::uint32_t length;
    std::array<std::uint32_t, 2> rest;
};
static_assert(sizeof(Command) == 20 && offsetof(Command, action) == 5 && offsetof(Command, length) == 8);

class Ft601 final : public UsbChip {
public:
    Ft601(std::uint8_t endpoint, bool detach) : endpoint_(endpoint), detach_(detach) {}

    void attach(UsbDevice& device) override {
        std::array<std::byte, configuration_size> configuration{};
        device.control_in(read_configuration, configuration, "read the FT601 configuration of");
        const auto code = static_cast<std::size_t>(configuration[channels_offset]);
        const unsigned channels = code < channels_in.size() ? channels_in[code] : 0;
        const unsigned channel = endpoint_ - ft601_first_endpoint;
        if (channel >= channels) {
            throw Error(
                fmt::format("the FT601 {} has no channel {}: it is configured to send on {}, counted from "
                            "0. Change 'channel', or configure the chip with FTDI's programmer",
                            usb_device_text(device.info()), channel, channels));
        }
        const std::vector<BulkEndpoint> endpoints = device.bulk_endpoints();
        const auto commands = std::ranges::find(endpoints, command_endpoint, &BulkEndpoint::address);
        if (commands == endpoints.end()) {
            throw Error(fmt::format("USB device {} lacks an FT601's command endpoint: check 'chip'",
                                    usb_device_text(device.info())));
        }
        device.claim(*commands, detach_);
    }

    void prepare(UsbDevice& device, std::size_t transfer_size) override {
        send(device, Action::abort);
        send(device, Action::flush);
        send(device, Action::abort);
        send(device, Action::stream, static_cast<std::uint32_t>(transfer_size));
    }

private:
    void send(UsbDevice& device, Action action, std::uint32_t length = 0) {
        const Command command{
            .counter = ++counter_, .endpoint = endpoint_, .action = action, .length = length};
        device.bulk_out(command_endpoint, bytes_of(command), "send a command to the FT601 of");
    }

    std::uint8_t endpoint_;
    bool detach_;
    std::uint32_t counter_ = 0;
};

}  // namespace

std::unique_ptr<UsbChip> make_ft601(std::uint8_t endpoint, bool detach) {
    return std::make_unique<Ft601>(endpoint, detach);
}

}  // namespace weir
