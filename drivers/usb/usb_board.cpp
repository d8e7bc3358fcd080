#include "drivers/usb/usb_board.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/options/units.h"
#include "drivers/usb/chip.h"
#include "drivers/usb/transfer_queue.h"

namespace weir::drivers {
namespace {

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

}  // namespace

std::unique_ptr<readout::Board> open_usb_board(const UsbSettings& settings,
                                               const readout::BoardContext& context) {
    return std::make_unique<UsbBoard>(settings, context);
}

}  // namespace weir::drivers
