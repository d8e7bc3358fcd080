#include "drivers/usb/usb.h"

#include <algorithm>

#include "drivers/usb/chip.h"
#include "drivers/usb/usb_board.h"

namespace weir::drivers {
namespace {

/// That of the Slave FIFO examples for the FX3, and of an FTDI chip's channel A.
constexpr std::uint8_t usual_endpoint = 0x81;

std::optional<std::uint8_t> endpoint_of(const Value& options, const std::string& chip) {
    const Value& stated = options["endpoint"];
    const Value& channel = options["channel"];
    if (!channel.is_null() && (chip != "ft601" || !stated.is_null())) {
        channel.fail("'channel' is for 'chip: ft601', in place of 'endpoint'");
    }
    if (stated.is_null()) {
        if (chip == "ft601") {
            return ft601_first_endpoint + (channel.is_null() ? 0 : channel.as_count());
        }
        return chip == "bulk" ? std::nullopt : std::optional(usual_endpoint);
    }
    const std::uint64_t number = stated.as_count() & ~std::uint64_t{LIBUSB_ENDPOINT_IN};
    if (number == 0 || number > LIBUSB_ENDPOINT_ADDRESS_MASK) {
        stated.fail("'endpoint' must be an IN endpoint, from 0x81 to 0x8f");
    }
    const auto address = static_cast<std::uint8_t>(number | LIBUSB_ENDPOINT_IN);
    if (chip == "ft601" && (address < ft601_first_endpoint || address > ft601_first_endpoint + 3)) {
        stated.fail("an FT601 sends its data on the endpoints 0x82 to 0x85");
    }
    return address;
}

UsbSettings settings_of(const Value& options) {
    UsbSettings settings{.selection = UsbSelection::parse(options),
                         .transfers = options["transfers"].as_count(),
                         .transfer_size = options["transfer_size"].as_size(),
                         .latency = options["latency"].as_duration()};
    settings.endpoint = endpoint_of(options, settings.selection.chip);
    if (settings.is_ftdi_fifo() && settings.endpoint != usual_endpoint) {
        options["endpoint"].fail(
            "an FTDI chip has its synchronous FIFO on channel A alone, at endpoint 0x81");
    }
    if (!options["interface"].is_null()) {
        settings.interface = static_cast<std::uint8_t>(options["interface"].as_count());
    }
    // ftdi_sio takes every such chip for a serial port. Any other driver may be there for a reason.
    settings.detach = options["detach"].is_null() ? settings.is_ftdi_fifo() : options["detach"].as_flag();
    return settings;
}

readout::BoardNeeds needs(const Value& options, const std::string& /*device*/) {
    const UsbSettings settings = settings_of(options);
    // This is for slots of the usual size. With smaller ones, fewer transfers may be in flight.
    const std::size_t slots = round_up(settings.transfers * settings.transfer_size, mib) / mib;
    return {.reopens = true,
            .gives_stream = true,
            .ends_transfers = !settings.is_ftdi_fifo(),
            .room = usb_room,
            .borrowed_slots = std::min(slots, settings.transfers) + 1};
}

}  // namespace

const readout::DriverType& usb_driver() {
    static const readout::DriverType type{
        .name = "usb",
        .summary = "Reads a bulk endpoint of a USB board.",
        .schema =
            {{.name = "vendor", .help = "The vendor id, such as 0x0403."},
             {.name = "product",
              .help = "The product id. With nothing else to go by, an FTDI chip's usual ids are taken."},
             {.name = "serial", .help = "The serial number, to choose among boards with the same ids."},
             {.name = "path", .help = "The bus and the ports that the board is plugged into, such as 2-1.4."},
             {.name = "chip",
              .kind = OptionKind::choice,
              .help = "The board's USB bridge. If left out, the one that the ids suggest, or else bulk.",
              .choices = {"bulk", "fx3", "ft232h", "ft2232h", "ft601"}},
             {.name = "endpoint",
              .kind = OptionKind::count,
              .help = "The bulk IN endpoint, such as 0x86. If left out, the chip's usual one, or the first."},
             {.name = "interface",
              .kind = OptionKind::count,
              .help = "The interface in which to look for the endpoint. If left out, any.",
              .most = UINT8_MAX},
             {.name = "channel",
              .kind = OptionKind::count,
              .help = "The FIFO channel of an FT601, counted from 0.",
              .most = 3},
             {.name = "transfers",
              .kind = OptionKind::count,
              .help = "How many transfers are kept in flight.",
              .fallback = "16",
              .least = 1,
              .most = 1024},
             {.name = "transfer_size",
              .kind = OptionKind::size,
              .help = "The size of each. It is cut to a whole number of packets, and to the pool's slot.",
              .fallback = "256 KiB",
              .least = kib,
              .most = 16 * mib},
             {.name = "latency",
              .kind = OptionKind::duration,
              .help = "How long data may wait in a transfer that is neither full nor ended by the board.",
              .fallback = "100 ms",
              .least = Duration(1ms).count(),
              .most = Duration(24h).count()},
             {.name = "detach",
              .kind = OptionKind::flag,
              .help = "Whether to take the interface from a kernel driver. If left out, only for ft232h "
                      "and ft2232h."}},
        .needs = needs,
        .open =
            [](const readout::BoardContext& context) {
                return open_usb_board(settings_of(context.options), context);
            },
        .description = &usb_description(),
    };
    return type;
}

}  // namespace weir::drivers
