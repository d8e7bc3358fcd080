#include "drivers/registers/register_board.h"

#include "core/log.h"
#include "drivers/registers/register_thread.h"

namespace weir::drivers {
namespace {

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
          watch_(context.waiter.watch(thread_.fd(), [this] { take_event(); })) {}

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
    void take_event() {
        for (const Event& news : thread_.take_event()) {
            if (news.kind == Event::Kind::set_up) {
                note_setup(news.failure);
            } else if (news.kind == Event::Kind::polled) {
                note_poll(news);
            } else {
                note_stop(news.failure);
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

    void note_poll(const Event& news) {
        for (std::size_t i = 0; i < gauges_.size(); ++i) {
            if (!news.values[i]) {
                continue;
            }
            // Made only now, since a value that was never read is not 0.
            if (gauges_[i] == nullptr) {
                gauges_[i] = &context_.counters.get(
                    std::string(register_gauge_prefix) + config_.polled[i].name, "", CounterKind::gauge);
            }
            gauges_[i]->set(*news.values[i]);
        }
        polls_.add();
        failed_polls_.add(news.failure.empty() ? 0 : 1);
        show_trouble(news.failure);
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
