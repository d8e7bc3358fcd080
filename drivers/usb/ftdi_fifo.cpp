#include <algorithm>

#include "drivers/usb/chip.h"

namespace weir {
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

}  // namespace weir
