#include "core/containers.h"
#include "transport/channel/socket.h"

namespace weir::transport {
namespace {

/// A bounded queue in front of a socket, or behind it, which drops as `when_full` says.
class LossyQueue : public SocketLayer {
public:
    LossyQueue(std::unique_ptr<Socket> inner, const SocketContext& context, std::size_t capacity)
        : SocketLayer(std::move(inner)),
          context_(context),
          capacity_(context.config.when_full == WhenFull::latest ? 1 : capacity) {}

protected:
    bool empty() const { return queue_.empty(); }
    std::size_t capacity() const { return capacity_; }
    Message& front() { return queue_.front(); }
    ChannelCounters& counters() const { return context_.counters; }

    void push(const Message& message) {
        if (queue_.size() >= capacity_) {
            counters().queue_full.add();
            if (!std::exchange(congested_, true)) {
                context_.on_event({.kind = SocketEvent::Kind::congestion});
            }
            if (context_.config.when_full == WhenFull::drop_newest) {
                return;
            }
            discard_front();
        }
        Message& kept = queue_.grow_back();
        kept.publication = message.publication;
        for (const Part& part : message.parts) {
            kept.parts.push_back(part.kept());
        }
    }

    void pop() {
        discard_front();
        congested_ = congested_ && !empty();
    }

    /// Polls the transport, and adds this queue to the depth that it reports.
    Readiness poll_inner() {
        Counter& depth = counters().queue_depth;
        if (depth.get() == shown_depth_) {
            depth.set(inner_depth_);
        }
        const Readiness found = inner().poll();
        inner_depth_ = depth.get();
        shown_depth_ = inner_depth_ + queue_.size();
        depth.set(shown_depth_);
        return found;
    }

private:
    void discard_front() {
        queue_.front().parts.clear();
        queue_.pop_front();
    }

    SocketContext context_;
    std::size_t capacity_;
    Queue<Message> queue_;
    bool congested_ = false;
    std::uint64_t inner_depth_ = 0;
    std::uint64_t shown_depth_ = 0;
};

class SendQueue final : public LossyQueue {
public:
    // To drop the newest, the transport's own queue is enough.
    SendQueue(std::unique_ptr<Socket> inner, const SocketContext& context)
        : LossyQueue(std::move(inner), context,
                     context.config.when_full == WhenFull::drop_newest ? 0 : context.config.snd_buf_size) {}
    ~SendQueue() override { abandon(); }

    Sent try_send(const Message& message) override {
        if (counters().peers.get() == 0) {
            // A peer may have connected since the last poll.
            poll();
        }
        const Sent sent = pass_on() ? inner().try_send(message) : Sent::again;
        if (sent != Sent::again) {
            return sent;
        }
        if (counters().peers.get() == 0) {
            counters().peer_gone.add();
        } else if (capacity() == 0) {
            counters().queue_full.add();
        } else {
            push(message);
        }
        return Sent::done;
    }

    Readiness poll() override {
        const Readiness found = poll_inner();
        if (!pass_on() && counters().peers.get() == 0) {
            abandon();
        }
        return {.readable = found.readable, .writable = true};
    }

    bool prepare_to_sleep(Readiness wanted) override {
        return !wanted.writable && inner().prepare_to_sleep({.readable = wanted.readable});
    }

    // A socket that is writable may still have no room for the peer that the first message goes to, so a
    // wake-up on that could spin.
    Instant deadline() const override { return std::min(inner().deadline(), empty() ? never : now() + 1ms); }
    bool flushed() const override { return empty() && inner().flushed(); }

private:
    /// Returns whether the queue is empty.
    bool pass_on() {
        for (; !empty(); pop()) {
            const Sent sent = inner().try_send(front());
            if (sent == Sent::again) {
                return false;
            }
            if (sent == Sent::refused) {
                counters().malformed.add();
            }
        }
        return true;
    }

    void abandon() {
        for (; !empty(); pop()) {
            counters().peer_gone.add();
        }
    }
};

class ReceiveQueue final : public LossyQueue {
public:
    ReceiveQueue(std::unique_ptr<Socket> inner, const SocketContext& context)
        : LossyQueue(std::move(inner), context, context.config.rcv_buf_size) {}

    bool try_receive(Message& message) override {
        take_in();
        if (empty()) {
            return false;
        }
        std::swap(message, front());
        pop();
        return true;
    }

    Readiness poll() override {
        if (poll_inner().readable) {
            take_in();
        }
        return {.readable = !empty()};
    }

    // The queue always wakes for input. Otherwise the sender's queue would fill instead of this one.
    bool prepare_to_sleep(Readiness wanted) override {
        return (!wanted.readable || empty()) && inner().prepare_to_sleep({.readable = true});
    }

private:
    void take_in() {
        for (std::size_t i = 0; i < burst + capacity() && inner().try_receive(arrived_); ++i) {
            push(arrived_);
        }
        arrived_.parts.clear();
    }

    Message arrived_;
};

}  // namespace

std::unique_ptr<Socket> with_send_queue(std::unique_ptr<Socket> inner, const SocketContext& context) {
    return std::make_unique<SendQueue>(std::move(inner), context);
}

std::unique_ptr<Socket> with_receive_queue(std::unique_ptr<Socket> inner, const SocketContext& context) {
    return std::make_unique<ReceiveQueue>(std::move(inner), context);
}

}  // namespace weir::transport
