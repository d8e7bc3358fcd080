#include "drivers/usb/chip.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"
#include "drivers/usb/usb.h"

// FTDI does not publish this protocol. The order of commands is the one that LimeSuite uses.

namespace weir::drivers {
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

namespace {

// The requests have libftdi's names, less their SIO_.
constexpr std::uint8_t reset = 0x00;
constexpr std::uint8_t set_flow_control = 0x02;
constexpr std::uint8_t set_latency_timer = 0x09;
constexpr std::uint8_t set_bit_mode = 0x0b;

constexpr std::uint16_t channel_a = 1;
constexpr std::uint16_t rts_cts = 0x0100;
constexpr std::uint16_t purge_to_chip = 1;
constexpr std::uint16_t purge_to_host = 2;
constexpr std::uint16_t mode_off = 0x00ff;
constexpr std::uint16_t mode_synchronous_fifo = 0x40ff;

constexpr std::size_t status_size = 2;
constexpr std::byte overrun_flag{0x02};
/// The chip's own default. Each time that it expires, an idle chip wakes the readout.
constexpr Duration longest_timer = 16ms;

class FtdiFifo final : public UsbChip {
public:
    FtdiFifo(Duration latency, NamedCounters& counters)
        : timer_(static_cast<std::uint16_t>(std::clamp<Duration>(latency, 1ms, longest_timer) / 1ms)),
          overruns_(counters.get("overrun_drops", "Packets in which the FTDI chip flagged an overrun")) {}

    void prepare(UsbDevice& device, std::size_t /*transfer_size*/) override {
        for (const VendorRequest request : {VendorRequest{reset, 0, channel_a},
                                            {set_latency_timer, timer_, channel_a},
                                            {set_flow_control, 0, rts_cts | channel_a},
                                            {set_bit_mode, mode_off, channel_a},
                                            {reset, purge_to_chip, channel_a},
                                            {reset, purge_to_host, channel_a}}) {
            device.control_out(request, {}, "set up the FTDI chip of");
        }
    }

    // The chip's buffer is too small to wait for the first transfer.
    void begin(UsbDevice& device) override {
        device.control_out({set_bit_mode, mode_synchronous_fifo, channel_a}, {}, "start the FIFO of");
    }

    std::size_t unwrap(ByteSpan received, std::size_t packet_size) override {
        std::size_t kept = 0;
        for (std::size_t at = 0; at + status_size <= received.size(); at += packet_size) {
            if ((received[at + 1] & overrun_flag) != std::byte{0}) {
                overruns_.add();
            }
            const std::size_t size = std::min(packet_size, received.size() - at) - status_size;
            std::memmove(received.data() + kept, received.data() + at + status_size, size);
            kept += size;
        }
        return kept;
    }

private:
    std::uint16_t timer_;
    Counter& overruns_;
};

}  // namespace

std::unique_ptr<UsbChip> make_ftdi_fifo(Duration latency, NamedCounters& counters) {
    return std::make_unique<FtdiFifo>(latency, counters);
}

}  // namespace weir::drivers
