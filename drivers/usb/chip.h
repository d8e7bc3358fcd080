#pragma once

#include "drivers/usb/usb_device.h"

namespace weir::drivers {

/// What sets one USB bridge apart from a plain bulk endpoint, which is what this base class stands for.
/// Calls throw Error with the cause and the cure.
class UsbChip {
public:
    virtual ~UsbChip() = default;

    /// Checks a device that was just opened, and claims what it needs besides the data's interface.
    virtual void attach(UsbDevice& /*device*/) {}
    /// Comes before the first transfer is submitted, and again after a stall.
    virtual void prepare(UsbDevice& /*device*/, std::size_t /*transfer_size*/) {}
    /// Follows prepare(), once the transfers are submitted.
    virtual void begin(UsbDevice& /*device*/) {}
    /// Moves the board's bytes to the front of what a transfer received, and returns how many they are.
    virtual std::size_t unwrap(ByteSpan received, std::size_t /*packet_size*/) { return received.size(); }
};

/// An FT232H, or channel A of an FT2232H, as a synchronous 245 FIFO.
std::unique_ptr<UsbChip> make_ftdi_fifo(Duration latency, NamedCounters& counters);

/// The IN endpoint of an FT601's channel 0. The other three follow it.
inline constexpr std::uint8_t ft601_first_endpoint = 0x82;
std::unique_ptr<UsbChip> make_ft601(std::uint8_t endpoint, bool detach);

}  // namespace weir::drivers
