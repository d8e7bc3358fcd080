#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/containers.h"
#include "core/message_socket.h"
#include "transport/link/link_layout.h"
#include "transport/link/pool.h"

// The two ends of a link. Handles go from the sender to the receiver in one ring, and completions come back
// in another. link_layout.h has the rings and the messages that set them up.

namespace weir::transport {

/// The sending end of a link. One thread uses it.
///
/// Only its private table of open tickets says what the receiver holds. It trusts nothing that the receiver
/// writes: at the first invalid record it sets fault() and stops reading.
class LinkSender {
public:
    struct Settings {
        /// How many tickets may be open, up to max_queue.
        std::uint32_t credit = 1024;
        /// This link's place in the node, and how many edges the node has.
        EdgeIndex edge = 0;
        std::size_t edges = 1;
    };

    /// Sends Hello over `socket`, one end of MessageSocket::make_pair(). Throws Error if the peer belongs to
    /// another user. A peer that has gone is not an error here, and shows on socket_fd().
    LinkSender(Fd socket, const Settings& settings);

    /// Gives the receiver a pool and a stream, and returns the number for Handle::origin.
    std::uint32_t attach(const Origin& origin, std::uint64_t branch);
    /// Tells the receiver to let go of an origin. Its open tickets still complete, perhaps as `voided`.
    void retire(std::uint32_t origin);

    /// The credit is 0 while the receiver has many unread messages, as when many streams start at once.
    std::uint32_t credit() const { return congested_ ? 0 : free_count_; }
    std::uint32_t open() const { return settings_.credit - free_count_; }

    /// The ticket that send() will return next. There must be credit.
    Ticket next_ticket() const { return free_[free_head_ & mask_]; }

    /// Sends a handle, which needs credit. Its memory must not change until the ticket completes or, if the
    /// receiver dies, until the lease closes.
    Ticket send(const Handle& handle) {
        const Ticket ticket = free_[free_head_++ & mask_];
        --free_count_;
        link::Submission& entry = ring_[sent_ & mask_];
        const std::uint32_t stamp = ++sent_;
        tickets_[ticket] = {stamp, handle.count};
        entry.ticket = ticket;
        entry.handle = handle;
        // If we die before this store, the receiver never sees the handle, and the ticket dies with us. The
        // release order makes the handle and its frames visible before the stamp.
        entry.stamp.store(stamp, std::memory_order_release);
        unflushed_ = true;
        doorbell_.ring_if_asleep();
        return ticket;
    }

    /// Makes sure that the receiver is awake to see what was sent. Call it before going on to other work.
    void flush() {
        if (std::exchange(unflushed_, false)) {
            doorbell_.make_sure_awake();
        }
    }

    /// Calls `on_complete(Ticket, std::span<const Outcome>)` for each completed ticket, and returns how many
    /// there were. The callback must not call this sender. It returns false to refuse a completion, which
    /// leaves the ticket open and sets fault().
    template <class OnComplete>
    std::size_t reap(OnComplete&& on_complete);

    void set_state(LinkState state);

    /// Sets the sleep mark. Returns false if there are completions, in which case the caller must not wait.
    bool prepare_to_sleep();
    void wake_up() { sleep_mark_.clear(); }
    int bell_fd() const { return bell_.fd(); }
    void clear_bell() const { bell_.clear(); }

    /// Becomes readable only when the receiver has gone, since the receiver sends no messages.
    int socket_fd() const { return socket_.fd(); }

    /// How the receiver broke the protocol, or empty.
    std::string_view fault() const { return fault_; }

    /// The open tickets, oldest first.
    std::vector<Ticket> open_tickets() const;

    /// Closes the link and returns its lease: a pipe that reaches end-of-file once no process can read what
    /// was sent on the link.
    Fd close();

private:
    static constexpr std::uint32_t not_open = UINT32_MAX;
    struct OpenTicket {
        std::uint32_t stamp = 0;
        std::uint32_t frames = not_open;
    };

    bool is_open(const link::Completion& record) const {
        return record.ticket < tickets_.size() && tickets_[record.ticket].frames != not_open &&
               tickets_[record.ticket].stamp == record.stamp;
    }
    /// Adds a record to `group_`, and returns whether the group is still valid.
    bool gather(const link::Completion& record);
    void free_ticket(Ticket ticket) {
        tickets_[ticket].frames = not_open;
        free_[(free_head_ + free_count_++) & mask_] = ticket;
    }
    void say(ByteView message, std::span<const int> fds = {});
    /// Sends as many queued Retire messages as the socket has room for, and updates `congested_`.
    void catch_up();

    Settings settings_;
    MessageSocket socket_;
    SharedMemory submit_memory_;
    SharedMemory completion_memory_;
    link::SubmitPage* page_;
    link::Submission* ring_;
    const link::CompletionPage* completions_;
    Pipe lease_;
    Bell bell_;
    Doorbell doorbell_;
    SleepMark sleep_mark_;

    std::uint32_t mask_;
    std::vector<OpenTicket> tickets_;
    /// The free tickets form a ring, so that tables indexed by ticket are accessed sequentially.
    std::vector<Ticket> free_;
    std::uint32_t free_head_ = 0;
    std::uint32_t free_count_;
    std::uint32_t sent_ = 0;
    std::uint64_t read_ = 0;
    std::uint32_t origins_ = 0;
    std::vector<Outcome> group_;
    Ticket group_ticket_ = 0;
    LinkState state_;
    bool unflushed_ = false;
    bool congested_ = false;
    std::vector<std::uint32_t> retiring_;
    std::string_view fault_;
};

template <class OnComplete>
std::size_t LinkSender::reap(OnComplete&& on_complete) {
    const std::uint64_t written = completions_->written.load(std::memory_order_acquire);
    if (congested_) [[unlikely]] {
        // Do this after the load: a receiver that has completed a stream's handle has also read the socket.
        catch_up();
    }
    if (written == read_ || !fault_.empty()) {
        return 0;
    }
    if (written - read_ > link::completion_capacity) {
        fault_ = "its completion index is out of range";
        return 0;
    }
    std::size_t completed = 0;
    for (; read_ != written; ++read_) {
        link::Completion record;
        std::memcpy(&record, &completions_->ring[read_ % link::completion_capacity], sizeof record);
        // The receiver could change the ring under us, so everything below must use this one copy.
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (!is_open(record)) {
            fault_ = "it completed a ticket that is not open";
            break;
        }
        const Outcome only{record.count, record.edge, record.fate};
        const bool plain = record.last == 1 && group_.empty() && record.fate == Fate::delivered &&
                           record.edge == settings_.edge && record.count == tickets_[record.ticket].frames;
        if (!plain && !gather(record)) {
            fault_ = "the outcomes of a ticket do not add up to its frames";
            break;
        }
        if (record.last == 0) {
            continue;
        }
        if (!on_complete(record.ticket, plain ? std::span(&only, 1) : std::span<const Outcome>(group_))) {
            fault_ = "it gave an outcome that cannot be";
            break;
        }
        group_.clear();
        free_ticket(record.ticket);
        ++completed;
    }
    page_->completions_read.store(read_, std::memory_order_release);
    return completed;
}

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
