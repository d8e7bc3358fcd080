#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/containers.h"
#include "core/message_socket.h"
#include "transport/link/link_layout.h"
#include "transport/link/pool.h"

namespace weir::transport {

/// The receiving end of a link. One thread uses it. It validates the sender's messages and handles before it
/// reads a pool.
class LinkReceiver {
public:
    /// A handle that this end holds until it completes the ticket.
    struct Received {
        Handle handle;
        Ticket ticket;
        std::uint32_t stamp;
        /// Valid until the next call of receive() or read_socket().
        const std::shared_ptr<Origin>* origin;

        Batch batch() const { return (*origin)->view(handle); }
    };

    /// `socket` is one end of MessageSocket::make_pair(). `on_retire` is called for each origin that the
    /// sender retires or leaves behind, just before its pool and leases close.
    explicit LinkReceiver(Fd socket, std::function<void(const Origin&)> on_retire = {});

    /// Call it when socket_fd() is readable. The link is connected() once the sender's Hello has been read.
    void read_socket();
    int socket_fd() const { return socket_.fd(); }

    bool connected() const { return ring_ != nullptr && !closed_; }
    /// Whether the sender has gone or broken the protocol. If so, call retire_all() and destroy this object.
    bool closed() const { return closed_; }
    /// How the sender broke the protocol, or empty.
    const std::string& fault() const { return fault_; }
    void retire_all();

    // The functions below may be called only after the link has connected.

    bool has_handle() const {
        return ring_[taken_ & mask_].stamp.load(std::memory_order_acquire) == taken_ + 1;
    }

    /// The next handle, unchecked. There must be one.
    Handle peek() const { return ring_[taken_ & mask_].handle; }

    /// Takes the next handle, or returns false.
    bool receive(Received& received) {
        while (has_handle() && !closed_) {
            const link::Submission& entry = ring_[taken_ & mask_];
            received.handle = entry.handle;
            received.ticket = entry.ticket;
            received.stamp = ++taken_;
            // The sender could change the ring under us, so the checks must use this copy.
            std::atomic_signal_fence(std::memory_order_seq_cst);
            if (received.handle.origin == recent_id_ && fits(received.handle, recent_size_)) {
                received.origin = &recent_;
                return true;
            }
            if (resolve(received)) {
                return true;
            }
        }
        return false;
    }

    /// Completes a ticket. `outcomes` must not be empty, and those on this link's own edge must add up to the
    /// handle's frames.
    void complete(Ticket ticket, std::uint32_t stamp, std::span<const Outcome> outcomes) {
        for (const Outcome& outcome : outcomes) {
            const std::uint8_t last = &outcome == &outcomes.back() ? 1 : 0;
            put({ticket, stamp, outcome.count, outcome.edge, outcome.fate, last});
        }
    }

    /// Completes a ticket with one fate for all its frames.
    void complete(const Received& received, Fate fate = Fate::delivered) {
        put({received.ticket, received.stamp, received.handle.count, edge_, fate, 1});
    }

    /// Makes the completions visible to the sender, and wakes it. Call it after each burst.
    void flush() {
        if (written_ != published_ || !backlog_.empty()) {
            publish();
        }
    }

    /// Whether completions are waiting for room in the ring. The sender rings no bell for that, so flush()
    /// must be called again soon.
    bool has_backlog() const { return !backlog_.empty(); }

    LinkState state() const { return LinkState::from_word(page_->state.load(std::memory_order_acquire)); }

    /// Sets the sleep mark. The caller must then check has_handle() and state() before it waits on bell_fd().
    void prepare_to_sleep() {
        flush();
        sleep_mark_.set();
    }
    void wake_up() { sleep_mark_.clear(); }
    int bell_fd() const { return bell_.fd(); }
    void clear_bell() const { bell_.clear(); }

private:
    void put(const link::Completion& record) {
        if (backlog_.empty() && (written_ != room_until_ || find_room())) {
            completions_->ring[written_++ % link::completion_capacity] = record;
        } else {
            backlog_.push_back(record);
        }
    }
    bool find_room();
    void publish();
    /// Looks up an origin other than the cached one. Returns false if the handle must not be read.
    bool resolve(Received& received);
    void take_message(MessageSocket::Message& message);
    void take_hello(MessageSocket::Message& message);
    void take_attach(MessageSocket::Message& message);
    void retire(std::uint32_t id);
    void fail(std::string fault);

    MessageSocket socket_;
    std::function<void(const Origin&)> on_retire_;
    SharedMemory submit_memory_;
    SharedMemory completion_memory_;
    const link::SubmitPage* page_ = nullptr;
    const link::Submission* ring_ = nullptr;
    link::CompletionPage* completions_ = nullptr;
    Bell bell_{Fd()};
    Doorbell doorbell_;
    SleepMark sleep_mark_;

    EdgeIndex edge_ = 0;
    std::uint32_t mask_ = 0;
    std::uint32_t taken_ = 0;
    std::uint64_t written_ = 0;
    std::uint64_t published_ = 0;
    std::uint64_t room_until_ = link::completion_capacity;
    Queue<link::Completion> backlog_;

    std::vector<std::pair<std::uint32_t, std::shared_ptr<Origin>>> origins_;
    std::uint32_t last_attached_ = 0;
    static constexpr std::uint64_t no_origin = UINT64_MAX;
    std::uint64_t recent_id_ = no_origin;
    ByteCount recent_size_ = 0;
    std::shared_ptr<Origin> recent_;

    bool closed_ = false;
    std::string fault_;
};

}  // namespace weir::transport
