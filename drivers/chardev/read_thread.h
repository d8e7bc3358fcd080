#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <thread>

#include "core/options/value.h"
#include "drivers/chardev/node_reader.h"

namespace weir::drivers::chardev {

/// Says how much to ask of a blocking node, and where the bytes of its answer lie.
///
/// XDMA gives each page of the buffer a descriptor. The end of a packet closes one early, and read() returns
/// only the sum of their lengths. So the bytes can be found in just three cases: the read was of one page; it
/// came back full; or it began with a packet, and all packets have a known size.
class ReadPlan {
public:
    /// `count` runs of `size` bytes, `stride` apart.
    struct Runs {
        std::size_t count = 0;
        std::size_t size = 0;
        std::size_t stride = 0;
    };

    /// `options` is the driver's map.
    ReadPlan(NodeKind kind, const Value& options);

    /// No request() is longer, for a node of any kind.
    static std::size_t longest_request(const Value& options);

    std::size_t request() const { return careful_ ? page_size : request_; }
    std::size_t alignment() const { return xdma_ ? page_size : 1; }

    /// Where the `size` bytes lie that the last request gave. With no runs that is unknown, and all later
    /// requests are of one page.
    Runs locate(std::size_t size);

    /// Whether `error` only says that no data came in time. If so, the next read may begin inside a packet.
    bool timed_out(int error);

private:
    bool xdma_;
    /// 0 unless the packets have a stated size that leaves holes.
    std::size_t packet_ = 0;
    std::size_t request_;
    /// Reading page by page, until data flows and a packet has ended.
    bool careful_;
};

/// Reads a blocking node into the slots that it is lent, so that the readout's own thread never blocks.
/// One thread uses it.
class ReadThread {
public:
    struct Event {
        enum class Kind : std::uint8_t {
            data,
            /// `data` is a slot that the thread has finished with.
            slot_done,
            timeout,
            /// `data` is as long as a read whose bytes could not be found among its holes.
            holes,
            /// The last event: a failure, or with `error` 0 the end of the file.
            ended,
            /// The last event after interrupt().
            stopped,
        };

        Kind kind = Kind::data;
        ByteSpan data;
        WallTime arrival = 0;
        int error = 0;
    };

    static constexpr std::size_t most_slots = 2;

    /// `fd` and the slots must outlive it.
    ReadThread(int fd, const ReadPlan& plan);
    ~ReadThread();

    /// It may hold `most_slots` at once.
    void lend(ByteSpan slot);
    std::optional<Event> take();

    /// Makes fd() readable with the next event. Returns false if there is one already.
    bool prepare_to_sleep();
    int fd() const { return bell_.fd(); }

    /// Breaks off the read. One that was just about to begin is missed, so repeat it until the last event.
    void interrupt();

private:
    /// From one thread to one other.
    template <class T, std::size_t capacity>
    class Ring {
    public:
        bool empty() const { return head_ == tail_; }
        bool full() const { return head_ - tail_ == capacity; }
        void push(const T& item) {
            items_[head_ % capacity] = item;
            ++head_;
        }
        T pop() {
            const T item = items_[tail_ % capacity];
            ++tail_;
            return item;
        }

    private:
        std::array<T, capacity> items_{};
        alignas(cache_line) std::atomic<std::size_t> head_{0};
        alignas(cache_line) std::atomic<std::size_t> tail_{0};
    };

    void run();
    /// Reads until the slot is full. Returns the last event instead, if it comes to that.
    std::optional<Event> fill(ByteSpan slot);
    void post(const Event& event);
    template <class Condition>
    void wait_until(Condition condition);
    void wake();

    int node_;
    ReadPlan plan_;
    Ring<ByteSpan, most_slots> slots_;
    Ring<Event, 1024> events_;
    Bell bell_;
    std::atomic<bool> wants_bell_{false};
    std::atomic<bool> stopping_{false};
    std::atomic<bool> finished_{false};
    /// Changes whenever the thread may have something to do.
    std::atomic<std::uint32_t> changes_{0};
    std::thread thread_;
};

}  // namespace weir::drivers::chardev
