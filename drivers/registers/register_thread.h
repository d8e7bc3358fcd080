#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "core/fd.h"
#include "drivers/registers/registers.h"

namespace weir::drivers {

/// Runs a readout's sequences and polls, so that its own thread never waits for a bus. That thread gives
/// orders and takes news, and shares nothing else with this one.
class RegisterThread {
public:
    /// What the thread is to do from now on. A new one breaks off the work on the last.
    struct Order {
        enum class Kind {
            /// The board is away.
            rest,
            /// Run `on_start` until it succeeds, and then poll.
            set_up,
            /// Run `on_start` once, and poll if it succeeds.
            set_up_once,
            /// Only poll: an earlier process ran `on_start`.
            take_over,
            /// Run `on_stop`.
            stop,
            quit,
        };

        Kind kind = Kind::rest;
        /// The bus, if it is the driver's; or else why the driver gave none.
        std::shared_ptr<readout::RegisterBus> bus;
        std::string no_bus;
    };

    struct Event {
        enum class Kind { set_up, polled, stopped };

        Kind kind = Kind::set_up;
        /// Empty if all went well.
        std::string failure;
        /// In the order of RegisterConfig::polled.
        std::vector<std::optional<std::uint64_t>> values;
    };

    /// With `was_set_up`, an earlier process ran `on_start`.
    RegisterThread(const RegisterConfig& config, bool was_set_up);
    /// Waits for the bus access in progress, if any.
    ~RegisterThread();

    void order(Order order);

    /// Readable when there is news.
    int fd() const { return bell_.fd(); }
    /// What has happened under the present order, since the last call.
    std::vector<Event> take_event();

private:
    void run();
    void obey(const Order& order);
    /// Returns whether the sequence ran to its end.
    bool run_sequence(const Order& order, const RegisterSequence& sequence, Event::Kind kind);
    void poll(const Order& order);
    void connect(const Order& order);
    /// Returns false as soon as there is a new order.
    bool pause(Instant until);
    void tell(Event news);

    const RegisterConfig& config_;
    Registers registers_;
    Bell bell_;

    std::mutex mutex_;
    std::condition_variable ordered_;
    std::optional<Order> next_;
    std::vector<Event> event_;

    std::thread thread_;
};

}  // namespace weir::drivers
