#pragma once

#include <list>

#include "drivers/usb/usb_device.h"
#include "readout/board.h"

namespace weir::drivers {

/// Cuts borrowed slots into buffers of one size, and gives a slot back once all of its buffers are spent.
class SlotBuffers {
public:
    /// At most `most` buffers are out at once.
    SlotBuffers(readout::Intake& intake, std::size_t size, std::size_t most);
    SlotBuffers(const SlotBuffers&) = delete;
    SlotBuffers& operator=(const SlotBuffers&) = delete;
    ~SlotBuffers();

    /// None when the pool is full.
    ByteSpan take();
    /// No frame lies in the buffer, so it can be taken again.
    void reuse(ByteSpan buffer) { spare_.push_back(buffer); }
    /// Its data was delivered where it lies.
    void spend(ByteSpan buffer);

private:
    struct Slot {
        ByteSpan memory;
        std::size_t unspent;
    };

    readout::Intake& intake_;
    std::size_t size_;
    std::vector<Slot> slots_;
    /// The part of the newest slot that is not cut yet.
    ByteSpan uncut_;
    std::vector<ByteSpan> spare_;
};

/// The transfers in flight on one bulk IN endpoint, which leave in the order of their submission.
class TransferQueue {
public:
    /// A transfer that has ended.
    struct Result {
        /// Valid bytes, whatever the status.
        ByteSpan data;
        libusb_transfer_status status;
        WallTime arrival;
    };

    /// `size` is a multiple of the packet size, and at most a slot. `device` must outlive the queue.
    TransferQueue(UsbDevice& device, std::uint8_t endpoint, std::size_t transfers, std::size_t size,
                  const readout::BoardContext& context);
    TransferQueue(const TransferQueue&) = delete;
    TransferQueue& operator=(const TransferQueue&) = delete;
    ~TransferQueue();

    /// Submits as many as the pool has room for. Returns 0, or the libusb_error that stopped it.
    int fill();
    /// Learns which transfers have ended, without waiting.
    void collect();
    /// Lets the next transfer that ends wake the readout.
    void arm();

    bool empty() const { return count_ == 0; }
    /// The oldest transfer, if it has ended.
    std::optional<Result> front() const;
    /// Removes it. `in_place` says that its data was delivered without a copy.
    void pop(bool in_place);

    /// A cancelled transfer still comes to the front, with what it had received.
    void cancel_front();
    void cancel_all();

private:
    struct Transfer {
        std::unique_ptr<libusb_transfer, void (*)(libusb_transfer*)> request{libusb_alloc_transfer(0),
                                                                             libusb_free_transfer};
        ByteSpan buffer;
        bool in_flight = false;
        WallTime arrival = 0;
    };

    Transfer& at(std::size_t place) { return ring_[(first_ + place) % ring_.size()]; }
    void handle_events(Duration timeout);
    static void cancel(Transfer& transfer);
    static void LIBUSB_CALL on_end(libusb_transfer* request);

    UsbDevice& device_;
    std::uint8_t endpoint_;
    SlotBuffers buffers_;
    std::vector<Transfer> ring_;
    std::size_t first_ = 0;
    std::size_t count_ = 0;
    std::list<std::pair<readout::BoardWatch, short>> watches_;
};

}  // namespace weir::drivers
