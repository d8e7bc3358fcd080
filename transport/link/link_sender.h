#pragma once

#include <string_view>
#include <vector>

#include "core/message_socket.h"
#include "transport/link/link_layout.h"
#include "transport/link/pool.h"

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

}  // namespace weir::transport
