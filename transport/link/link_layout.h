#pragma once

#include <atomic>
#include <bit>

#include "core/fd.h"
#include "core/outcome.h"
#include "transport/link/batch.h"

// What the two ends of a link share: a page that only the sender can write, a page that only the receiver
// writes, and the messages on their socket. No word has two writers, and none is a lock or a pointer.

namespace weir::transport {

/// Identifies an open handle on one link. It is less than the link's credit, and is reused after completion.
using Ticket = std::uint32_t;

/// The sender's state. It is shared as flags instead of messages, so that a receiver cannot miss it.
struct LinkState {
    /// Nothing new will come, only resends.
    bool draining = false;
    /// The sender, or one upstream of it, is short of credit or slots.
    bool starved = false;
    /// The sender is paused or blocked, or all of its own senders are. The board may still have data.
    bool stalled = false;

    bool operator==(const LinkState&) const = default;
    std::uint32_t word() const { return (draining ? 1U : 0U) | (starved ? 2U : 0U) | (stalled ? 4U : 0U); }
    static LinkState from_word(std::uint32_t word) {
        return {(word & 1U) != 0, (word & 2U) != 0, (word & 4U) != 0};
    }
};

namespace link {

/// One entry of the submit ring. Its stamp is in the same cache line, so a handle costs one line transfer.
struct alignas(cache_line) Submission {
    /// The low bits of the entry's position in the stream of submissions, plus one. Written last.
    std::atomic<std::uint32_t> stamp;
    Ticket ticket;
    Handle handle;
};
static_assert(sizeof(Submission) == 64);

/// Followed by submit_capacity() submissions.
struct SubmitPage {
    /// 0 while the sender is awake, and a different non-zero value each time it sleeps.
    alignas(2 * cache_line) std::atomic<std::uint32_t> asleep;
    std::atomic<std::uint32_t> state;
    alignas(2 * cache_line) std::atomic<std::uint64_t> completions_read;
};
static_assert(sizeof(SubmitPage) == 256);

/// One outcome of a ticket. The record with `last` closes the ticket.
struct Completion {
    Ticket ticket;
    /// The stamp of the ticket's submission, so that a stale record is detected.
    std::uint32_t stamp;
    std::uint32_t count;
    EdgeIndex edge;
    Fate fate;
    std::uint8_t last;
};
static_assert(sizeof(Completion) == 16);

inline constexpr std::size_t completion_capacity = 4096;

struct CompletionPage {
    alignas(2 * cache_line) std::atomic<std::uint32_t> asleep;
    alignas(2 * cache_line) std::atomic<std::uint64_t> written;
    alignas(2 * cache_line) std::array<Completion, completion_capacity> ring;
};
static_assert(sizeof(CompletionPage) == 256 + 16 * completion_capacity);

/// Every unread submission holds an open ticket, so a ring of this size never overflows.
constexpr std::size_t submit_capacity(std::uint32_t credit) {
    return std::bit_ceil(credit);
}

constexpr std::size_t submit_page_size(std::uint32_t credit) {
    return sizeof(SubmitPage) + submit_capacity(credit) * sizeof(Submission);
}

inline constexpr std::uint32_t protocol_version = 1;

enum class MessageKind : std::uint32_t { hello = 0x4b4e4c57, attach, retire };

/// The sender's first message. It carries the submit page, the completion page, the receiver's bell and the
/// sender's bell.
struct Hello {
    MessageKind kind = MessageKind::hello;
    std::uint32_t version = protocol_version;
    std::uint32_t credit = 0;
    std::uint32_t edge = 0;
};
static_assert(sizeof(Hello) == 16);

/// Followed by the stream's node, device, stage and format. It carries the pool, then the leases. Origins are
/// numbered from 1 and no number is used twice.
struct Attach {
    MessageKind kind = MessageKind::attach;
    std::uint32_t origin = 0;
    std::uint64_t stream = 0;
    std::uint64_t branch = 0;
    std::uint32_t node_size = 0;
    std::uint32_t device_size = 0;
    std::uint32_t stage_size = 0;
    std::uint32_t reserved = 0;
};
static_assert(sizeof(Attach) == 40);

/// Tells the receiver that the origin's handles no longer count, and to close its pool and leases.
struct Retire {
    MessageKind kind = MessageKind::retire;
    std::uint32_t origin = 0;
};
static_assert(sizeof(Retire) == 8);

}  // namespace link

// How one end of a link wakes the other, with no system call while both are busy:
//
//     sleeper                     waker
//     set the sleep mark          publish the work
//     full fence                  full fence
//     look for work once more     read the sleep mark, and ring if it is set
//     wait on the bell
//
// The fences ensure that at least one side sees the other's store, so no wake-up is lost.

/// The side that sleeps.
class SleepMark {
public:
    void bind(std::atomic<std::uint32_t>& word) { word_ = &word; }

    /// The caller must look for work after this, and before it waits.
    void set() {
        sleeps_ += 2;
        word_->store(sleeps_, std::memory_order_relaxed);
        std::atomic_thread_fence(std::memory_order_seq_cst);
    }

    void clear() { word_->store(0, std::memory_order_relaxed); }

private:
    std::atomic<std::uint32_t>* word_ = nullptr;
    /// Odd, and so never 0.
    std::uint32_t sleeps_ = 1;
};

/// The side that wakes. It rings once for each of the other's sleeps.
class Doorbell {
public:
    void bind(const std::atomic<std::uint32_t>& mark, Bell bell) {
        mark_ = &mark;
        bell_ = std::move(bell);
    }

    /// Cheap, but it may miss a peer that is just falling asleep.
    void ring_if_asleep() {
        const std::uint32_t mark = mark_->load(std::memory_order_relaxed);
        if (mark != 0 && mark != rung_) {
            rung_ = mark;
            bell_.ring();
        }
    }

    /// After this call the peer is certain to see everything published before it.
    void make_sure_awake() {
        std::atomic_thread_fence(std::memory_order_seq_cst);
        ring_if_asleep();
    }

    int fd() const { return bell_.fd(); }

private:
    const std::atomic<std::uint32_t>* mark_ = nullptr;
    Bell bell_{Fd()};
    std::uint32_t rung_ = 0;
};

}  // namespace weir::transport
