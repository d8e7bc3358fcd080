#include "drivers/usb/transfer_queue.h"

#include <algorithm>
#include <tuple>

#include "core/error.h"

namespace weir::drivers {

SlotBuffers::SlotBuffers(readout::Intake& intake, std::size_t size, std::size_t most)
    : intake_(intake), size_(size) {
    slots_.reserve(most + 1);
    spare_.reserve(most);
}

SlotBuffers::~SlotBuffers() {
    for (const Slot& slot : slots_) {
        intake_.give_back(slot.memory);
    }
}

ByteSpan SlotBuffers::take() {
    if (!spare_.empty()) {
        const ByteSpan buffer = spare_.back();
        spare_.pop_back();
        return buffer;
    }
    if (uncut_.size() < size_) {
        uncut_ = intake_.borrow();
        if (uncut_.empty()) {
            return {};
        }
        slots_.push_back({uncut_, uncut_.size() / size_});
    }
    return std::exchange(uncut_, uncut_.subspan(size_)).first(size_);
}

void SlotBuffers::spend(ByteSpan buffer) {
    const auto slot = std::ranges::find_if(slots_, [&](const Slot& held) {
        return buffer.data() >= held.memory.data() && buffer.data() < held.memory.data() + held.memory.size();
    });
    if (--slot->unspent == 0) {
        intake_.give_back(slot->memory);
        slots_.erase(slot);
    }
}

TransferQueue::TransferQueue(UsbDevice& device, std::uint8_t endpoint, std::size_t transfers,
                             std::size_t size, const readout::BoardContext& context)
    : device_(device), endpoint_(endpoint), buffers_(context.intake, size, transfers), ring_(transfers) {
    // The context has this one device, so its descriptors do not change before an unplug.
    const std::unique_ptr<const libusb_pollfd*, void (*)(const libusb_pollfd**)> descriptors(
        libusb_get_pollfds(device.context()), libusb_free_pollfds);
    if (!descriptors || std::ranges::any_of(ring_, [](const Transfer& made) { return !made.request; })) {
        throw Error("there is no memory for USB transfers");
    }
    for (const libusb_pollfd** entry = descriptors.get(); *entry != nullptr; ++entry) {
        watches_.emplace_back(std::piecewise_construct, std::forward_as_tuple(context.waiter, (*entry)->fd),
                              std::tuple((*entry)->events));
    }
}

TransferQueue::~TransferQueue() {
    cancel_all();
    // Linux has ended a transfer when its cancellation returns, so this does not wait in practice.
    while (std::ranges::any_of(ring_, &Transfer::in_flight)) {
        handle_events(100ms);
    }
}

int TransferQueue::fill() {
    for (; count_ < ring_.size(); ++count_) {
        Transfer& transfer = at(count_);
        transfer.buffer = buffers_.take();
        if (transfer.buffer.empty()) {
            break;
        }
        // No timeout: libusb's would run from now, also for a transfer deep in the queue.
        libusb_fill_bulk_transfer(transfer.request.get(), device_.handle(), endpoint_,
                                  reinterpret_cast<unsigned char*>(transfer.buffer.data()),
                                  static_cast<int>(transfer.buffer.size()), on_end, &transfer, 0);
        if (const int error = libusb_submit_transfer(transfer.request.get()); error != 0) {
            buffers_.reuse(transfer.buffer);
            return error;
        }
        transfer.in_flight = true;
    }
    return 0;
}

void TransferQueue::on_end(libusb_transfer* request) {
    Transfer& transfer = *static_cast<Transfer*>(request->user_data);
    transfer.in_flight = false;
    transfer.arrival = wall_time();
}

void TransferQueue::collect() {
    handle_events(0s);
}

void TransferQueue::handle_events(Duration timeout) {
    timeval limit{.tv_sec = 0, .tv_usec = timeout / 1us};
    libusb_handle_events_timeout_completed(device_.context(), &limit, nullptr);
}

void TransferQueue::arm() {
    for (auto& [watch, events] : watches_) {
        watch.arm(events);
    }
}

std::optional<TransferQueue::Result> TransferQueue::front() const {
    const Transfer& transfer = ring_[first_];
    if (empty() || transfer.in_flight) {
        return std::nullopt;
    }
    const libusb_transfer& request = *transfer.request;
    // After an overflow, libusb vouches for neither the data nor its length.
    const int size = request.status == LIBUSB_TRANSFER_OVERFLOW ? 0 : request.actual_length;
    return Result{transfer.buffer.first(static_cast<std::size_t>(size)), request.status, transfer.arrival};
}

void TransferQueue::pop(bool in_place) {
    if (in_place) {
        buffers_.spend(at(0).buffer);
    } else {
        buffers_.reuse(at(0).buffer);
    }
    first_ = (first_ + 1) % ring_.size();
    --count_;
}

void TransferQueue::cancel(Transfer& transfer) {
    if (transfer.in_flight) {
        // It fails only for a transfer that has ended already, whose callback is on its way.
        libusb_cancel_transfer(transfer.request.get());
    }
}

void TransferQueue::cancel_front() {
    cancel(at(0));
}

void TransferQueue::cancel_all() {
    // Newest first, so that the board's data does not move on to the next each time.
    for (std::size_t place = count_; place-- > 0;) {
        cancel(at(place));
    }
}

}  // namespace weir::drivers
