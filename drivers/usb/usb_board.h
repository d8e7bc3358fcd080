#pragma once

#include "drivers/usb/selection.h"

namespace weir::drivers {

/// The most that the board asks of Intake::room().
inline constexpr std::size_t usb_room = 16 * kib;

/// A `usb` driver's keys, with the chip's defaults worked out.
struct UsbSettings {
    UsbSelection selection;
    /// Without one, the first bulk IN endpoint.
    std::optional<std::uint8_t> endpoint;
    std::optional<std::uint8_t> interface;
    std::size_t transfers = 0;
    std::size_t transfer_size = 0;
    Duration latency{};
    bool detach = false;

    bool is_ftdi_fifo() const { return selection.chip == "ft232h" || selection.chip == "ft2232h"; }
};

std::unique_ptr<readout::Board> open_usb_board(const UsbSettings& settings,
                                               const readout::BoardContext& context);

}  // namespace weir::drivers
