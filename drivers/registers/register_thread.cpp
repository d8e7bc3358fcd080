#include "drivers/registers/register_thread.h"

#include <csignal>

namespace weir::drivers {
namespace {

constexpr Duration first_retry = 250ms;
constexpr Duration longest_retry = 5s;

}  // namespace

RegisterThread::RegisterThread(const RegisterConfig& config, bool was_set_up)
    : config_(config), registers_(config.bus) {
    if (was_set_up) {
        registers_.assume(config.on_start);
    }
    thread_ = std::thread([this] { run(); });
}

RegisterThread::~RegisterThread() {
    order({Order::Kind::quit});
    thread_.join();
}

void RegisterThread::order(Order order) {
    const std::lock_guard lock(mutex_);
    next_ = std::move(order);
    event_.clear();
    ordered_.notify_one();
}

std::vector<RegisterThread::Event> RegisterThread::take_event() {
    bell_.clear();
    const std::lock_guard lock(mutex_);
    return std::exchange(event_, {});
}

void RegisterThread::tell(Event news) {
    const std::lock_guard lock(mutex_);
    if (!next_) {
        event_.push_back(std::move(news));
        bell_.ring();
    }
}

bool RegisterThread::pause(Instant until) {
    std::unique_lock lock(mutex_);
    return !ordered_.wait_until(lock, until, [this] { return next_.has_value(); });
}

void RegisterThread::run() {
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

void RegisterThread::obey(const Order& order) {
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

void RegisterThread::connect(const Order& order) {
    if (registers_.has_bus()) {
        return;
    }
    if (config_.bus.is_the_drivers() && !order.bus) {
        throw Error(order.no_bus);
    }
    registers_.use(order.bus ? order.bus : config_.bus.open());
}

bool RegisterThread::run_sequence(const Order& order, const RegisterSequence& sequence, Event::Kind kind) {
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

void RegisterThread::poll(const Order& order) {
    Event news{Event::Kind::polled};
    news.values.resize(config_.polled.size());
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
            news.failure = error.what();
            break;
        } catch (const std::exception& error) {
            news.failure = error.what();
        }
        if (whole->second) {
            news.values[i] = target.extract(*whole->second);
        }
    }
    tell(std::move(news));
}

}  // namespace weir::drivers
