#pragma once

#include "core/waiter.h"
#include "runtime/control.h"
#include "runtime/process_context.h"
#include "transport/link/link_context.h"

namespace weir::runtime {

/// What the loops of all devices share: the heartbeat, the supervisor's messages, and when to spin or sleep.
class DeviceLoop {
public:
    explicit DeviceLoop(ProcessContext& process);
    DeviceLoop(const DeviceLoop&) = delete;
    DeviceLoop& operator=(const DeviceLoop&) = delete;
    virtual ~DeviceLoop() = default;

    void run();

protected:
    /// Does a bounded amount of work, and returns whether there was any.
    virtual bool work(Instant time) = 0;
    /// Asked after each round without work.
    virtual bool finished(Instant time) = 0;
    /// Tells peers and gauges the present state. Called before each sleep, and every millisecond otherwise.
    virtual void announce(Instant time) = 0;
    /// Marks the links asleep, and returns until when to sleep: a time in the past if work has come after
    /// all.
    virtual Instant prepare_to_sleep(Instant time) = 0;
    virtual void wake_up() = 0;

    virtual void connect(EdgeIndex edge, Fd socket, transport::ConnectionId connection) = 0;
    virtual void end(EdgeIndex edge) = 0;
    virtual void command(const std::string& /*text*/) {}
    /// For a type that asks for DeviceType::assessments.
    virtual void take_assessment(const RunAssessment& /*assessment*/) {}
    /// Called once, inside a wait, when stopping() comes true.
    virtual void on_stop() {}

    /// Ends a round: shows the heartbeat, looks at the descriptors when that is due, and spins or sleeps if
    /// there was no work. A loop that must wait in the middle of work() calls it too.
    void pause(bool worked, Instant time);

    /// Sends to the supervisor, if there still is one.
    void tell(const Control& message);

    /// Has the supervisor keep this process's pool for its successors. Death before it: nothing has been
    /// published from the pool, so no successor needs it.
    void keep_pool(const SharedMemory& pool);
    void drop_pool(std::uint32_t generation) {
        tell({.kind = Control::Kind::drop_pool, .number = generation});
    }

    /// Asks the supervisor for the last assessment, and returns whether take_assessment() has had it.
    bool has_last_assessment();

    DeviceContext context();

    bool started() const { return started_; }
    bool stopping() const { return stopping_; }
    /// The supervisor has died, so nobody will be restarted or connected. The device drains if it can, and
    /// exits.
    bool orphaned() const { return !control_watch_; }

    ProcessContext& process_;
    CounterPage& page_;
    Waiter waiter_;
    transport::LinkContext links_;

private:
    void read_control();

    Waiter::Watch control_watch_;
    Spinner spinner_;
    Instant next_look_{};
    bool started_ = false;
    bool stopping_ = false;
    bool asked_for_assessment_ = false;
    bool got_last_assessment_ = false;
};

}  // namespace weir::runtime
