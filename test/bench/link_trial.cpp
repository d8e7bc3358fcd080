#include "link_trial.h"

#include <fmt/core.h>
#include <unistd.h>

#include "core/waiter.h"
#include "process.h"

namespace weir::bench {
namespace {

/// Past its duration, a trial that has hung is ended after this long.
constexpr unsigned grace_seconds = 60;

/// Runs the two, and returns what the second says.
std::string run_both(const Load& load, CpuPair cpus, const std::function<void()>& first,
                     const std::function<std::string()>& second) {
    const auto settle = [&](unsigned cpu) {
        pin_to_cpu(cpu);
        ::alarm(static_cast<unsigned>(2 * to_seconds(load.duration)) + grace_seconds);
    };
    Process one("the first process", [&] {
        settle(cpus[0]);
        first();
        return std::string();
    });
    Process other("the second process", [&] {
        settle(cpus[1]);
        return second();
    });

    // An end that fails leaves the other waiting, so the first to finish is heard first.
    bool one_is_done = false;
    Waiter waiter;
    const auto on_one = waiter.watch(one.output_fd(), [&] { one_is_done = true; });
    const auto on_other = waiter.watch(other.output_fd());
    waiter.wait(never);
    if (one_is_done) {
        one.finish();
    }
    std::string said = other.finish();
    if (!one_is_done) {
        one.finish();
    }
    return said;
}

}  // namespace

CpuPair usual_cpus() {
    const std::vector<unsigned> cpus = allowed_cpus();
    return {cpus[0], cpus[1 % cpus.size()]};
}

double stream_messages(LinkPeer& peer, const Load& load, CpuPair cpus) {
    peer.prepare();
    const auto send = [&] {
        Numbers numbers(load);
        peer.send(numbers);
    };
    return std::stod(run_both(load, cpus, send, [&] {
        Checker checker(load);
        peer.receive(checker);
        return std::to_string(checker.messages_per_second());
    }));
}

std::array<double, 2> time_round_trips(LinkPeer& peer, const Load& load, CpuPair cpus) {
    peer.prepare();
    const auto echo = [&peer] {
        peer.converse(false, [](Conversation& talk) {
            for (std::uint64_t number = 0; number != last_number;) {
                talk.say(number = talk.hear());
            }
        });
    };
    const std::string said = run_both(load, cpus, echo, [&] {
        std::vector<Duration> times;
        peer.converse(true, [&](Conversation& talk) {
            const auto trip = [&talk](std::uint64_t number) {
                talk.say(number);
                if (talk.hear() != number) {
                    throw Error("the echo differs");
                }
            };
            trip(0);
            const Instant warm = now() + Numbers::warm_up(load);
            for (Instant start = now(); start < warm + load.duration || times.empty(); start = now()) {
                trip(times.size());
                if (start >= warm) {
                    times.push_back(now() - start);
                }
            }
            trip(last_number);
        });
        std::ranges::sort(times);
        return fmt::format("{} {}", times[times.size() / 2].count(), times[times.size() * 99 / 100].count());
    });
    return {std::stod(said) / 1e3, std::stod(said.substr(said.find(' '))) / 1e3};
}

}  // namespace weir::bench
