#include "runtime/device_loop.h"

#include "core/log.h"

namespace weir::runtime {

DeviceLoop::DeviceLoop(ProcessContext& process)
    : process_(process),
      page_(process.page),
      links_{process.topology,
             process.self,
             waiter_,
             page_.in_sockets,
             page_.out_sockets,
             page_.copies,
             [this](transport::ConnectionId connection, std::string_view fault) {
                 tell({.kind = Control::Kind::fault, .number = connection, .text = std::string(fault)});
             }},
      control_watch_(waiter_.watch(process.control.fd(), [this] { read_control(); })) {
    links_.deterministic = process.deterministic;
    page_.busy_count.set(0);
    page_.trouble.set("");
}

DeviceContext DeviceLoop::context() {
    return {process_.node,          process_.name(),   process_.run,    process_.options,
            process_.configuration, page_.counters,    page_.trouble,   waiter_,
            process_.memory,        process_.upstream, &page_.channels, process_.devices};
}

void DeviceLoop::run() {
    tell({Control::Kind::ready});
    for (;;) {
        const Instant time = now();
        const bool worked = work(time);
        if (!worked && finished(time)) {
            announce(time);
            return;
        }
        pause(worked, time);
    }
}

void DeviceLoop::pause(bool worked, Instant time) {
    page_.heartbeat.add();
    if (worked) {
        spinner_.found_work();
    }
    if (worked || spinner_.spin(time)) {
        if (time >= next_look_) {
            next_look_ = time + 1ms;
            announce(time);
            waiter_.wait(time);
        }
        return;
    }
    announce(time);
    waiter_.wait(std::min(prepare_to_sleep(time), time + process_.beat));
    wake_up();
    next_look_ = now() + 1ms;
}

void DeviceLoop::tell(const Control& message) {
    // A supervisor that is slow to read holds the device up, and never loses a message.
    while (send_control(process_.control, message) == MessageSocket::Result::again) {
        pollfd writable{process_.control.fd(), POLLOUT, 0};
        ::poll(&writable, 1, -1);
    }
}

void DeviceLoop::keep_pool(const SharedMemory& pool) {
    Control message{.kind = Control::Kind::keep_pool, .number = process_.generation};
    message.fds.push_back(Fd::copy_of(pool.fd()));
    tell(message);
}

bool DeviceLoop::has_last_assessment() {
    if (!std::exchange(asked_for_assessment_, true)) {
        tell({Control::Kind::await_assessment});
    }
    if (orphaned() && !std::exchange(got_last_assessment_, true)) {
        take_assessment({.id = random_assessment_id(),
                         .node = process_.node,
                         .run = process_.run,
                         .ended = true,
                         .assessment = {Quality::failed},
                         .errors = {process_.name() + ": the supervisor died before the end of the run"}});
    }
    return got_last_assessment_;
}

void DeviceLoop::read_control() {
    const bool was_stopping = stopping_;
    Control message;
    MessageSocket::Result result{};
    while ((result = receive_control(process_.control, message)) == MessageSocket::Result::done) {
        const auto edge = static_cast<EdgeIndex>(message.edge);
        if (message.kind == Control::Kind::connect) {
            connect(edge, std::move(message.fds.at(0)), static_cast<transport::ConnectionId>(message.number));
        } else if (message.kind == Control::Kind::ended) {
            end(edge);
        } else if (message.kind == Control::Kind::command) {
            command(message.text);
        } else if (message.kind == Control::Kind::assessment) {
            take_assessment(decode_assessment(message.text).value());
            got_last_assessment_ |= message.number != 0;
        }
        started_ |= message.kind == Control::Kind::start;
        stopping_ |= message.kind == Control::Kind::stop;
    }
    if (result == MessageSocket::Result::closed) {
        control_watch_.reset();
        if (const std::string trouble = page_.trouble.get(); !trouble.empty()) {
            log_warning("the supervisor has died, and this device may not be able to drain: {}", trouble);
        }
        stopping_ = true;
    }
    if (stopping_ && !was_stopping) {
        on_stop();
    }
}

}  // namespace weir::runtime
