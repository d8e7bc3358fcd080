
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "core/fd.h"
#include "core/log.h"
#include "drivers/registers/registers.h"

namespace weir::drivers {
namespace {

constexpr Duration first_retry = 250ms;
constexpr Duration longest_retry = 5s;

/// Runs a readout's sequences and polls, so that its own thread never waits for a bus. That thread gives
/// orders and takes events, and shares nothing else with this one.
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
    RegisterThread(const RegisterConfig& config, bool was_set_up) : config_(config), registers_(config.bus) {
        if (was_set_up) {
            registers_.assume(config.on_start);
        }
        thread_ = std::thread([this] { run(); });
    }

    /// Waits for the bus access in progress, if any.
    ~RegisterThread() {
        order({Order::Kind::quit});
        thread_.join();
    }

    void order(Order order) {
        const std::lock_guard lock(mutex_);
        next_ = std::move(order);
        events_.clear();
        ordered_.notify_one();
    }

    /// Readable when there are events.
    int fd() const { return bell_.fd(); }
    /// What has happened under the present order, since the last call.
    std::vector<Event> take_events() {
        bell_.clear();
        const std::lock_guard lock(mutex_);
        return std::exchange(events_, {});
    }

private:
    void run() {
        // Signals are for the device's thread.
        sigset_t all;
        ::sigfillset(&all);
        ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
        ::pthread_setname_np(::pthread_self(), "weir-registers");

        for (;;) {
            std::unique_lock lock(mutex_);
            ordered_.wait(lock, [this] { return next_.has_value(); });
            const Order order = *std::exchange(next_, std::nullopt);
            lock.unlock();
            if (order.kind == Order::Kind::quit) {
                return;
            }
            obey(order);
            // A board that comes back is another device to the kernel, and a mapping would pin the old one.
            registers_.use(nullptr);
        }
    }

    void obey(const Order& order) {
        if (order.kind == Order::Kind::rest) {
            return;
        }
        if (order.kind == Order::Kind::stop) {
            run_sequence(order, config_.on_stop, Event::Kind::stopped);
            return;
        }
        for (Duration retry = first_retry; order.kind != Order::Kind::take_over;
             retry = std::min(2 * retry, longest_retry)) {
            registers_.forget();
            if (run_sequence(order, config_.on_start, Event::Kind::set_up)) {
                break;
            }
            if (order.kind == Order::Kind::set_up_once || !pause(now() + retry)) {
                return;
            }
        }
        for (Instant due = now(); !config_.polled.empty() && pause(due);
             due = std::max(due + config_.poll_every, now())) {
            poll(order);
        }
    }

    /// Returns whether the sequence ran to its end.
    bool run_sequence(const Order& order, const RegisterSequence& sequence, Event::Kind kind) {
        try {
            // Even without steps, so that a wrong path or BAR shows at the start and not at the end of a run.
            connect(order);
            const bool done = registers_.run(sequence, [this](Instant until) { return pause(until); });
            tell({kind});
            return done;
        } catch (const std::exception& error) {
            const std::string prefix = registers_.has_bus() ? "" : std::string(sequence.name) + " failed: ";
            tell({kind, prefix + error.what()});
            registers_.use(nullptr);
            return false;
        }
    }

    void poll(const Order& order) {
        Event event{Event::Kind::polled};
        event.values.resize(config_.polled.size());
        // A register is read once for all its fields, so that they show one moment.
        std::map<std::pair<std::uint64_t, unsigned>, std::optional<std::uint64_t>> wholes;
        for (std::size_t i = 0; i < config_.polled.size() && pause(now()); ++i) {
            const Target& target = config_.polled[i];
            const auto [whole, is_new] = wholes.try_emplace({target.reg.address, target.reg.size});
            try {
                if (is_new) {
                    connect(order);
                    whole->second = registers_.read(target.reg);
                }
            } catch (const NoAnswer& error) {
                // Each of the others would only take as long to fail.
                event.failure = error.what();
                break;
            } catch (const std::exception& error) {
                event.failure = error.what();
            }
            if (whole->second) {
                event.values[i] = target.extract(*whole->second);
            }
        }
        tell(std::move(event));
    }

    void connect(const Order& order) {
        if (registers_.has_bus()) {
            return;
        }
        if (config_.bus.is_the_drivers() && !order.bus) {
            throw Error(order.no_bus);
        }
        registers_.use(order.bus ? order.bus : config_.bus.open());
    }

    /// Returns false as soon as there is a new order.
    bool pause(Instant until) {
        std::unique_lock lock(mutex_);
        return !ordered_.wait_until(lock, until, [this] { return next_.has_value(); });
    }

    void tell(Event event) {
        const std::lock_guard lock(mutex_);
        if (!next_) {
            events_.push_back(std::move(event));
            bell_.ring();
        }
    }

    const RegisterConfig& config_;
    Registers registers_;
    Bell bell_;

    std::mutex mutex_;
    std::condition_variable ordered_;
    std::optional<Order> next_;
    std::vector<Event> events_;

    std::thread thread_;
};

using Order = RegisterThread::Order;
using Event = RegisterThread::Event;

class RegisterBoard final : public readout::Board {
public:
    RegisterBoard(const readout::DriverType& driver, const RegisterConfig& config,
                  const readout::BoardContext& context, std::function<void()> end_run)
        : config_(config),
          context_(context),
          end_run_(std::move(end_run)),
          setups_(context.counters.get("register_setups", "Times that on_start ran to its end")),
          ready_(context.counters.get("registers_ready",
                                      "1 from the end of on_start until the board goes or is stopped",
                                      CounterKind::gauge)),
          polls_(context.counters.get("register_polls", "Rounds of reading the polled registers")),
          failed_polls_(context.counters.get("register_poll_failures", "Rounds in which a read failed")),
          gauges_(config.polled.size()),
          may_take_over_(context.successor && config.skip_on_restart && ready_.get() != 0),
          touched_(context.successor),
          board_(driver.open(context)),
          thread_(config, context.successor && setups_.get() != 0),
          watch_(context.waiter.watch(thread_.fd(), [this] { take_events(); })) {}

    void start() override { board_->start(); }
    void resume(Duration paused) override { board_->resume(paused); }

    Poll poll() override {
        if (state_ == State::running && !board_ended_) {
            follow_attachment();
        }
        if (state_ == State::stopped) {
            state_ = State::draining;
            if (!board_ended_) {
                board_->stop();
            }
        }
        const Poll result = board_ended_ ? Poll::ended : board_->poll();
        board_ended_ = result == Poll::ended;
        if (state_ == State::draining) {
            return result;
        }
        if (!board_ended_) {
            // The driver may just have lost or found its board, and nothing may wake it for a long time.
            return state_ == State::running && follow_attachment() ? Poll::busy : result;
        }
        // A stream that ends by itself must not hide what `on_start` has yet to find out.
        if (!setting_up_) {
            stop();
        }
        return state_ == State::stopped ? Poll::busy : Poll::idle;
    }

    Instant deadline() const override { return board_ended_ ? never : board_->deadline(); }
    std::uint64_t attachment() const override { return board_->attachment(); }

    void stop() override {
        if (state_ != State::running) {
            return;
        }
        const bool has_work = touched_ && !config_.on_stop.steps.empty();
        state_ = has_work ? State::stopping : State::stopped;
        ready_.set(0);
        give(has_work ? Order::Kind::stop : Order::Kind::rest);
    }

private:
    enum class State {
        running,
        /// `on_stop` is running.
        stopping,
        /// The driver is to be stopped next.
        stopped,
        draining,
    };

    /// Returns whether it has changed.
    bool follow_attachment() {
        const std::uint64_t attachment = board_->attachment();
        if (std::exchange(attachment_, attachment) == attachment) {
            return false;
        }
        show_trouble("");
        const bool take_over = attachment != 0 && std::exchange(may_take_over_, false);
        touched_ = true;
        setting_up_ = attachment != 0 && !take_over;
        ready_.set(take_over ? 1 : 0);
        if (setting_up_) {
            give(setups_.get() == 0 ? Order::Kind::set_up_once : Order::Kind::set_up);
        } else {
            give(take_over ? Order::Kind::take_over : Order::Kind::rest);
        }
        return true;
    }

    void give(Order::Kind kind) {
        Order order{kind, nullptr, "the board is away"};
        if (kind != Order::Kind::rest && config_.bus.is_the_drivers()) {
            try {
                order.bus = board_->registers(config_.bus.options());
            } catch (const Error& error) {
                order.no_bus = error.what();
            }
        }
        thread_.order(std::move(order));
    }

    /// Runs as a Waiter's handler, so that gauges stay fresh while a full pool holds the driver up.
    void take_events() {
        for (const Event& event : thread_.take_events()) {
            if (event.kind == Event::Kind::set_up) {
                note_setup(event.failure);
            } else if (event.kind == Event::Kind::polled) {
                note_poll(event);
            } else {
                note_stop(event.failure);
            }
        }
    }

    void note_setup(const std::string& failure) {
        setting_up_ = false;
        if (failure.empty()) {
            setups_.add();
            ready_.set(1);
            show_trouble("");
            log_info("the board's registers are set up");
        } else if (setups_.get() == 0) {
            failed_ = true;
            context_.fail_run(failure);
            end_run_();
        } else {
            show_trouble(failure + ". Trying again");
        }
    }

    void note_poll(const Event& event) {
        for (std::size_t i = 0; i < gauges_.size(); ++i) {
            if (!event.values[i]) {
                continue;
            }
            // Made only now, since a value that was never read is not 0.
            if (gauges_[i] == nullptr) {
                gauges_[i] = &context_.counters.get(
                    std::string(register_gauge_prefix) + config_.polled[i].name, "", CounterKind::gauge);
            }
            gauges_[i]->set(*event.values[i]);
        }
        polls_.add();
        failed_polls_.add(event.failure.empty() ? 0 : 1);
        show_trouble(event.failure);
    }

    void note_stop(const std::string& failure) {
        state_ = State::stopped;
        if (failure.empty()) {
            return;
        }
        if (failed_ || board_->attachment() == 0) {
            // It only follows from what has been reported already.
            log_warning("{}", failure);
        } else {
            context_.fail_run(failure);
        }
    }

    /// The driver's own trouble comes first.
    void show_trouble(const std::string& text) {
        if (!text.empty() && text != complaint_) {
            log_warning("{}", text);
        }
        complaint_ = text;
        if (const std::string present = context_.trouble.get(); present.empty() || present == shown_) {
            context_.trouble.set(text);
            shown_ = context_.trouble.get();
        }
    }

    const RegisterConfig& config_;
    const readout::BoardContext& context_;
    std::function<void()> end_run_;
    /// These outlive the process, and so tell a successor how far its predecessors got.
    Counter& setups_;
    Counter& ready_;
    Counter& polls_;
    Counter& failed_polls_;
    std::vector<Counter*> gauges_;

    State state_ = State::running;
    std::uint64_t attachment_ = 0;
    bool may_take_over_;
    /// Whether `on_start` may have begun in this run.
    bool touched_;
    bool setting_up_ = false;
    bool failed_ = false;
    bool board_ended_ = false;
    std::string complaint_;
    /// The complaint as the status holds it, which may be cut short.
    std::string shown_;

    std::unique_ptr<readout::Board> board_;
    RegisterThread thread_;
    Waiter::Watch watch_;
};

}  // namespace

std::unique_ptr<readout::Board> open_with_registers(const readout::DriverType& driver,
                                                    const RegisterConfig& config,
                                                    const readout::BoardContext& context,
                                                    std::function<void()> end_run) {
    return std::make_unique<RegisterBoard>(driver, config, context, std::move(end_run));
}

}  // namespace weir::drivers
