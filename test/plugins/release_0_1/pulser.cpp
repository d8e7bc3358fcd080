// A driver: a kernel timer stands for the board, and each of its ticks is a frame of 8 bytes.

#include <sys/timerfd.h>
#include <unistd.h>
#include <weir/plugin.h>

#include <cerrno>
#include <cstring>
#include <system_error>

using namespace weir::plugin;

class Pulser final : public Driver {
public:
    static Description describe() {
        return {.options = {{.name = "period",
                             .kind = Kind::duration,
                             .help = "The time between frames.",
                             .fallback = "1 ms",
                             .least = 1000}},
                .datagrams = true,
                .format =
                    "{byte_order: little, header: 8, length: 8, sequence: {offset: 0, size: 8},"
                    " fields: {pulse: {offset: 0, size: 8}}}"};
    }

    explicit Pulser(const Host& host)
        : period_(host.duration("period").count()),
          pulses_(host.counter("pulses", "Frames that the pulser has made")),
          timer_(::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)) {
        if (timer_ < 0) {
            throw std::system_error(errno, std::generic_category(), "cannot make a timer");
        }
        host.watch(timer_);
    }
    Pulser(const Pulser&) = delete;
    Pulser& operator=(const Pulser&) = delete;
    ~Pulser() override { ::close(timer_); }

    void start() override { set_period(period_); }
    void stop() override { set_period(0); }

    Read read(std::span<std::byte> buffer) override {
        if (due_ == 0 && ::read(timer_, &due_, sizeof due_) < 0) {
            return Read::nothing();
        }
        --due_;
        const std::uint64_t pulse = pulses_.get();
        pulses_.add();
        std::memcpy(buffer.data(), &pulse, sizeof pulse);
        return Read::data(sizeof pulse);
    }

private:
    void set_period(std::int64_t nanoseconds) const {
        const timespec period{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
        const itimerspec setting{period, period};
        ::timerfd_settime(timer_, 0, &setting, nullptr);
    }

    std::int64_t period_;
    Counter pulses_;
    int timer_;
    std::uint64_t due_ = 0;
};

WEIR_PLUGIN(Pulser)
