#include "drivers/chardev/read_thread.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

namespace weir::drivers::chardev {
namespace {

constexpr std::size_t usual_read = 64 * kib;
/// The kernel's own ERESTARTSYS, which older XDMA drivers let out when a read times out.
constexpr int leaked_restart = 512;
/// Nothing else in a readout uses this signal, and unlike a real-time signal it does not queue up.
constexpr int interrupt_signal = SIGURG;

std::size_t size_or(const Value& value, std::size_t usual) {
    return value.is_null() ? usual : value.as_size();
}

std::size_t xdma_request(const Value& options) {
    const std::size_t stride = round_up(size_or(options["packet"], page_size), page_size);
    return std::max(stride, size_or(options["read_size"], 0) / stride * stride);
}

}  // namespace

ReadPlan::ReadPlan(NodeKind kind, const Value& options)
    : xdma_(kind == NodeKind::xdma),
      request_(xdma_ ? xdma_request(options) : size_or(options["read_size"], usual_read)),
      careful_(xdma_) {
    if (const std::size_t packet = size_or(options["packet"], 0); packet % page_size != 0) {
        packet_ = packet;
    }
}

std::size_t ReadPlan::longest_request(const Value& options) {
    return std::max({xdma_request(options), size_or(options["read_size"], 0), usual_read});
}

ReadPlan::Runs ReadPlan::locate(std::size_t size) {
    if (!xdma_ || request() == page_size) {
        careful_ = careful_ && packet_ != 0 && size == page_size;
        return {1, size, size};
    }
    if (packet_ == 0 && size == request_) {
        return {1, size, size};
    }
    const std::size_t stride = round_up(packet_, page_size);
    if (packet_ != 0 && size == request_ / stride * packet_) {
        return {request_ / stride, packet_, stride};
    }
    request_ = page_size;
    return {};
}

bool ReadPlan::timed_out(int error) {
    const bool timeout = xdma_ && (error == ETIMEDOUT || error == leaked_restart || error == EINTR);
    careful_ = careful_ || timeout;
    return timeout;
}

ReadThread::ReadThread(int fd, const ReadPlan& plan) : node_(fd), plan_(plan) {
    // Without SA_RESTART, so that read() returns.
    struct sigaction action {};
    action.sa_handler = [](int) {};
    ::sigaction(interrupt_signal, &action, nullptr);
    thread_ = std::thread([this] { run(); });
}

ReadThread::~ReadThread() {
    while (!finished_) {
        interrupt();
        while (take()) {
        }
        std::this_thread::sleep_for(1ms);
    }
    thread_.join();
}

void ReadThread::lend(ByteSpan slot) {
    slots_.push(slot);
    wake();
}

std::optional<ReadThread::Event> ReadThread::take() {
    if (events_.empty()) {
        return {};
    }
    const Event event = events_.pop();
    wake();
    return event;
}

bool ReadThread::prepare_to_sleep() {
    bell_.clear();
    wants_bell_ = true;
    return events_.empty();
}

void ReadThread::interrupt() {
    stopping_ = true;
    wake();
    ::pthread_kill(thread_.native_handle(), interrupt_signal);
}

void ReadThread::wake() {
    ++changes_;
    changes_.notify_one();
}

template <class Condition>
void ReadThread::wait_until(Condition condition) {
    for (std::uint32_t seen = changes_; !condition(); seen = changes_) {
        changes_.wait(seen);
    }
}

void ReadThread::post(const Event& event) {
    wait_until([this] { return !events_.full(); });
    events_.push(event);
    if (wants_bell_.exchange(false)) {
        bell_.ring();
    }
}

void ReadThread::run() {
    // Any signal costs XDMA the read that is under way.
    sigset_t blocked;
    ::sigfillset(&blocked);
    ::sigdelset(&blocked, interrupt_signal);
    ::pthread_sigmask(SIG_SETMASK, &blocked, nullptr);

    std::optional<Event> last;
    while (!last) {
        wait_until([this] { return stopping_ || !slots_.empty(); });
        last = stopping_ ? Event{Event::Kind::stopped} : fill(slots_.pop());
    }
    post(*last);
    finished_ = true;
}

std::optional<ReadThread::Event> ReadThread::fill(ByteSpan slot) {
    std::size_t filled = 0;
    while (!stopping_) {
        const std::size_t start = round_up(filled, plan_.alignment());
        if (start + plan_.request() > slot.size()) {
            post({Event::Kind::slot_done, slot});
            return {};
        }
        const ssize_t result = ::read(node_, &slot[start], plan_.request());
        if (result <= 0) {
            const int error = result == 0 ? 0 : errno;
            if (stopping_) {
                break;
            }
            if (plan_.timed_out(error)) {
                post({Event::Kind::timeout});
            } else if (error != EINTR) {
                return Event{.kind = Event::Kind::ended, .error = error};
            }
            continue;
        }
        const WallTime arrival = wall_time();
        const ReadPlan::Runs runs = plan_.locate(static_cast<std::size_t>(result));
        if (runs.count == 0) {
            post({Event::Kind::holes, slot.subspan(start, static_cast<std::size_t>(result))});
        }
        for (std::size_t run = 0; run < runs.count; ++run) {
            std::size_t at = start + run * runs.stride;
            // Small packets move up, or each would take a page of the pool.
            if (at != filled && runs.size < page_size) {
                std::memmove(&slot[filled], &slot[at], runs.size);
                at = filled;
            }
            post({Event::Kind::data, slot.subspan(at, runs.size), arrival});
            filled = at + runs.size;
        }
    }
    return Event{Event::Kind::stopped};
}

}  // namespace weir::drivers::chardev
