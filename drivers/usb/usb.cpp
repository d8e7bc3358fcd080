#include "drivers/usb/usb.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/options/units.h"
#include "drivers/usb/chip.h"
#include "drivers/usb/transfer_queue.h"

namespace weir::drivers {
namespace {

/// The most that the board asks of Intake::room().
constexpr std::size_t usb_room = 16 * kib;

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

constexpr Duration retry_pause = 250ms;
/// A transfer that fills less than this part of its buffer is copied, so that trickles lie close together.
constexpr std::size_t sparse_divisor = 4;

std::unique_ptr<UsbChip> make_chip(const UsbSettings& settings, NamedCounters& counters) {
    if (settings.is_ftdi_fifo()) {
        return make_ftdi_fifo(settings.latency, counters);
    }
    return settings.selection.chip == "ft601" ? make_ft601(*settings.endpoint, settings.detach)
                                              : std::make_unique<UsbChip>();
}

BulkEndpoint find_endpoint(const UsbDevice& device, const UsbSettings& settings) {
    std::string others;
    for (const BulkEndpoint& endpoint : device.bulk_endpoints()) {
        if ((endpoint.address & LIBUSB_ENDPOINT_IN) == 0) {
            continue;
        }
        if (settings.endpoint.value_or(endpoint.address) == endpoint.address &&
            settings.interface.value_or(endpoint.interface) == endpoint.interface) {
            return endpoint;
        }
        others += fmt::format("{}{:#04x} in interface {}", others.empty() ? "" : ", ", endpoint.address,
                              endpoint.interface);
    }
    const std::string cure = device.info().unprogrammed ? missing_firmware_text(device.info())
                             : others.empty()           ? "Check that it is the board, and runs its firmware"
                                              : "Set 'endpoint' and 'interface' to one of: " + others;
    throw Error(fmt::format("USB device {} has no bulk IN endpoint{}{}. {}", usb_device_text(device.info()),
                            settings.endpoint ? fmt::format(" {:#04x}", *settings.endpoint) : "",
                            settings.interface ? fmt::format(" in interface {}", *settings.interface) : "",
                            cure));
}

void check_kernel_memory(const UsbSettings& settings) {
    const ByteCount limit = usbfs_memory_limit();
    const ByteCount wanted = settings.transfers * settings.transfer_size;
    if (limit != 0 && wanted >= limit) {
        throw Error(fmt::format(
            "{} USB transfers of {} do not fit the {} that the kernel allows. Lower 'transfers' or "
            "'transfer_size', or run: echo {} | sudo tee /sys/module/usbcore/parameters/usbfs_memory_mb",
            settings.transfers, size_text(settings.transfer_size), size_text(limit), (limit + wanted) / mib));
    }
}

/// The libusb_error that says the same as a transfer's status, or 0 if it did not fail.
int error_of(libusb_transfer_status status) {
    switch (status) {
        case LIBUSB_TRANSFER_STALL:
            return LIBUSB_ERROR_PIPE;
        case LIBUSB_TRANSFER_NO_DEVICE:
            return LIBUSB_ERROR_NO_DEVICE;
        case LIBUSB_TRANSFER_ERROR:
        case LIBUSB_TRANSFER_OVERFLOW:
            return LIBUSB_ERROR_IO;
        default:
            return 0;
    }
}

class UsbBoard final : public readout::Board {
public:
    UsbBoard(const UsbSettings& settings, const readout::BoardContext& context)
        : settings_(settings),
          context_(context),
          chip_(make_chip(settings, context.counters)),
          connections_(context.counters.get("connections", "Connections that were made to the board")),
          transfers_(context.counters.get("transfers", "USB transfers that brought data")),
          stalls_(context.counters.get("stalls", "Times that the endpoint stalled")),
          errors_(
              context.counters.get("transfer_errors", "Times that a bus error or an unplug ended the flow")) {
        check_kernel_memory(settings);
        if (context.successor) {
            attempt([this] { attach(); });
        } else {
            attach();
        }
    }

    void start() override {
        if (queue_) {
            attempt([this] { begin(); });
        }
    }

    Poll poll() override {
        if (!queue_) {
            return look_for_board();
        }
        if (!queue_->front()) {
            queue_->collect();
        }
        const bool had_transfers = queue_->front().has_value();
        // Transfers end only inside collect(), so this takes at most the whole queue.
        while (const auto result = queue_->front()) {
            if (!take(*result)) {
                return Poll::full;
            }
            refill();
        }
        refill();
        if (queue_->empty()) {
            return stopping_ ? Poll::ended : failure_ != 0 ? recover() : Poll::full;
        }
        if (had_transfers) {
            return Poll::busy;
        }
        if (now() >= due_) {
            // A block that ends on a packet boundary does not end its transfer, and only this brings it out.
            queue_->cancel_front();
            due_ = never;
        }
        queue_->arm();
        return Poll::idle;
    }

    Instant deadline() const override { return due_; }

    void stop() override {
        stopping_ = true;
        if (queue_) {
            queue_->cancel_all();
        }
    }

    std::uint64_t attachment() const override { return queue_ ? connections_.get() : 0; }

    std::shared_ptr<readout::RegisterBus> registers(const Value& bus) override {
        return queue_ ? open_usb_registers_of(device_->info(), bus) : nullptr;
    }

private:
    void attach() {
        device_.emplace(settings_.selection.choose(list_usb_devices()));
        chip_->attach(*device_);
        endpoint_ = find_endpoint(*device_, settings_);
        device_->claim(endpoint_, settings_.detach);
        const std::size_t most = std::min(settings_.transfer_size, context_.intake.slot_size());
        size_ = std::max<std::size_t>(1, most / endpoint_.packet_size) * endpoint_.packet_size;
        chip_->prepare(*device_, size_);
        queue_.emplace(*device_, endpoint_.address, settings_.transfers, size_, context_);
        connections_.add();
        just_cleared_ = false;
    }

    void begin() {
        failure_ = 0;
        if (const int error = queue_->fill(); error != 0) {
            throw Error(device_->failure_text("read", error));
        }
        chip_->begin(*device_);
        restart_timer();
        context_.trouble.set("");
        if (std::exchange(announced_, connections_.get()) != connections_.get()) {
            announce(device_->info());
        }
    }

    void announce(const UsbDeviceInfo& found) const {
        log_info("reading endpoint {:#04x} of USB device {}, at {} Mbit/s", endpoint_.address,
                 usb_device_text(found), found.speed);
        if (found.unprogrammed) {
            log_warning("{}", missing_firmware_text(found));
        } else if (found.chip.starts_with("ft") && !settings_.selection.chip.starts_with("ft")) {
            log_warning("it has the ids of an FTDI chip, and probably needs 'chip: {}'", found.chip);
        }
    }

    Poll look_for_board() {
        if (stopping_) {
            return Poll::ended;
        }
        if (now() >= due_) {
            attempt([this] {
                attach();
                begin();
            });
        }
        return queue_ ? Poll::busy : Poll::idle;
    }

    /// Delivers the oldest transfer. Returns false when the pool is full, and goes on from there next time.
    bool take(const TransferQueue::Result& result) {
        if (!left_) {
            left_ = result.data.first(chip_->unwrap(result.data, endpoint_.packet_size));
            in_place_ = left_->size() * sparse_divisor >= size_;
            if (!left_->empty()) {
                transfers_.add();
                interrupted_ = just_cleared_ = false;
                complaint_.clear();
            }
        }
        while (!left_->empty()) {
            ByteView data = *left_;
            if (!in_place_) {
                const ByteSpan room = context_.intake.room(std::min(data.size(), usb_room));
                if (room.empty()) {
                    return false;
                }
                data = room.first(std::min(room.size(), data.size()));
                std::memcpy(room.data(), left_->data(), data.size());
            }
            left_ = left_->subspan(data.size());
            deliver(data, result.arrival, left_->empty() && ends_block(result));
        }
        if (result.data.empty() && ends_block(result)) {
            deliver({}, result.arrival, true);
        }
        left_.reset();
        queue_->pop(in_place_);
        restart_timer();
        if (const int error = error_of(result.status); error != 0) {
            interrupt();
            fail(error);
        }
        return true;
    }

    /// Whether a short or empty packet ended it. Those of an FTDI FIFO mean only that its timer ran out.
    bool ends_block(const TransferQueue::Result& result) const {
        const bool completed_early = result.status == LIBUSB_TRANSFER_COMPLETED && result.data.size() < size_;
        return !settings_.is_ftdi_fifo() &&
               (completed_early || result.data.size() % endpoint_.packet_size != 0);
    }

    void deliver(ByteView data, WallTime arrival, bool ends) {
        context_.intake.deliver(std::array{readout::Piece{
            data, arrival, ends ? readout::Piece::Kind::transfer_end : readout::Piece::Kind::bytes}});
    }

    void interrupt() {
        if (!std::exchange(interrupted_, true)) {
            context_.intake.deliver(
                std::array{readout::Piece{{}, wall_time(), readout::Piece::Kind::interruption}});
        }
    }

    void refill() {
        if (stopping_ || failure_ != 0) {
            return;
        }
        if (queue_->empty()) {
            restart_timer();
        }
        if (const int error = queue_->fill(); error != 0) {
            fail(error);
        }
    }

    /// Where frames end with their transfer, a part of one is of no use, and cancelling could hide an empty
    /// packet that comes at the same moment.
    void restart_timer() {
        due_ =
            context_.format.length() == format::Format::Length::transfer ? never : now() + settings_.latency;
    }

    /// The transfers still in the queue are delivered first, and then poll() calls recover().
    void fail(int error) {
        if (failure_ == 0) {
            failure_ = error;
            (error == LIBUSB_ERROR_PIPE ? stalls_ : errors_).add();
            queue_->cancel_all();
        }
    }

    Poll recover() {
        interrupt();
        attempt([this] {
            // An endpoint that stalls again at once would keep the readout spinning.
            if (failure_ != LIBUSB_ERROR_PIPE || std::exchange(just_cleared_, true)) {
                throw Error(device_->failure_text("read", failure_));
            }
            device_->clear_halt(endpoint_.address);
            chip_->prepare(*device_, size_);
            begin();
        });
        return queue_ ? Poll::busy : Poll::idle;
    }

    /// When `step` throws, the board counts as away.
    void attempt(const std::function<void()>& step) {
        try {
            step();
        } catch (const Error& error) {
            queue_.reset();
            device_.reset();
            due_ = now() + retry_pause;
            const std::string complaint = std::string(error.what()) + ". Trying again";
            context_.trouble.set(complaint);
            if (std::exchange(complaint_, complaint) != complaint) {
                log_warning("{}", complaint);
            }
        }
    }

    const UsbSettings settings_;
    const readout::BoardContext& context_;
    std::unique_ptr<UsbChip> chip_;
    Counter& connections_;
    Counter& transfers_;
    Counter& stalls_;
    Counter& errors_;

    std::optional<UsbDevice> device_;
    /// There is one for as long as the board is attached.
    std::optional<TransferQueue> queue_;
    BulkEndpoint endpoint_;
    /// Of each transfer.
    std::size_t size_ = 0;
    /// When to bring out the oldest transfer's data, or to look for a board that is away.
    Instant due_{};
    /// What is not delivered yet of the oldest transfer, once take() has begun with it.
    std::optional<ByteView> left_;
    bool in_place_ = false;
    /// The libusb_error that ended the flow, or 0.
    int failure_ = 0;
    bool stopping_ = false;
    /// These two hold until data comes again.
    bool interrupted_ = false;
    bool just_cleared_ = false;
    std::uint64_t announced_ = 0;
    std::string complaint_;
};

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
        .open = [](const readout::BoardContext& context) -> std::unique_ptr<readout::Board> {
            return std::make_unique<UsbBoard>(settings_of(context.options), context);
        },
        .description = &usb_description(),
    };
    return type;
}

}  // namespace weir::drivers
