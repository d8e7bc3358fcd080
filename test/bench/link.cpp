#include <fmt/core.h>
#include <unistd.h>

#include "benchmarks.h"
#include "core/options.h"
#include "core/units.h"
#include "core/waiter.h"
#include "core/yaml.h"
#include "link_peer.h"
#include "process.h"
#include "spread.h"

namespace weir::bench {
namespace {

/// Past its duration, a trial that has hung is ended after this long.
constexpr unsigned grace_seconds = 60;

struct Contender {
    std::string name;
    std::unique_ptr<LinkPeer> peer;
    /// Messages a second, one for each pair.
    std::vector<double> rates;
};

struct Plan {
    Load load;
    std::uint64_t pairs = 0;
    std::array<unsigned, 2> cpus{};
    /// Beside weir.
    Value peers;
};

Plan read_plan(const Arguments& arguments) {
    const Schema schema = {
        {.name = "size", .kind = OptionKind::size, .fallback = "1 KiB", .least = 8, .most = 64 * mib},
        {.name = "burst", .kind = OptionKind::count, .fallback = "1", .least = 1, .most = 1024},
        {.name = "pairs", .kind = OptionKind::count, .fallback = "7", .least = 1, .most = 1000},
        {.name = "duration", .kind = OptionKind::duration, .fallback = "1 s", .least = 1'000'000},
        {.name = "cpus", .kind = OptionKind::count, .many = true, .most = 1023},
        {.name = "peers", .kind = OptionKind::choice, .many = true, .choices = {"iceoryx", "zeromq"}},
    };
    Value given;
    given.set("peers", parse_flag_value("[iceoryx, zeromq]", "--peers"));
    for (const Option& option : schema) {
        const std::string flag = fmt::format("--{}", option.name);
        if (const auto text = arguments.get(flag)) {
            given.set(option.name, parse_flag_value(option.many ? "[" + *text + "]" : *text, flag));
        }
    }
    const Value options = apply_schema(schema, given, "weir-bench link", ".");
    std::vector<unsigned> cpus = options.has("cpus") ? std::vector<unsigned>() : allowed_cpus();
    for (const Value& cpu : options["cpus"].items()) {
        cpus.push_back(static_cast<unsigned>(cpu.as_count()));
    }
    if (cpus.empty()) {
        throw UsageError("--cpus: name the sender's CPU and the receiver's, such as 2,3");
    }
    return {
        .load = {static_cast<std::uint32_t>(options["size"].as_size()),
                 static_cast<std::uint32_t>(options["burst"].as_count()), options["duration"].as_duration()},
        .pairs = options["pairs"].as_count(),
        .cpus = {cpus[0], cpus[1 % cpus.size()]},
        .peers = options["peers"]};
}

double run_trial(const Plan& plan, const Contender& contender) {
    const auto settle = [&](unsigned cpu) {
        pin_to_cpu(cpu);
        ::alarm(static_cast<unsigned>(2 * to_seconds(plan.load.duration)) + grace_seconds);
    };
    contender.peer->prepare();
    Process sender(contender.name + "'s sender", [&] {
        settle(plan.cpus[0]);
        Numbers numbers(plan.load);
        contender.peer->send(numbers);
        return std::string();
    });
    Process receiver(contender.name + "'s receiver", [&] {
        settle(plan.cpus[1]);
        Checker checker(plan.load);
        contender.peer->receive(checker);
        return std::to_string(checker.messages_per_second());
    });

    // An end that fails leaves the other waiting, so the first to finish is heard first.
    bool sender_is_done = false;
    Waiter waiter;
    const auto on_sender = waiter.watch(sender.output_fd(), [&] { sender_is_done = true; });
    const auto on_receiver = waiter.watch(receiver.output_fd());
    waiter.wait(never);
    if (sender_is_done) {
        sender.finish();
    }
    const double rate = std::stod(receiver.finish());
    if (!sender_is_done) {
        sender.finish();
    }
    return rate;
}

Value results_of(const Plan& plan, const std::vector<Contender>& contenders) {
    Value results;
    results.set("size", plan.load.size);
    results.set("burst", plan.load.burst);
    results.set("pairs", plan.pairs);
    results.set("duration_seconds", to_seconds(plan.load.duration));
    for (Value& cpus = results.set("cpus", Value::list()); const unsigned cpu : plan.cpus) {
        cpus.push(cpu);
    }
    Value rates = Value::map();
    Value ratios = Value::map();
    for (const Contender& contender : contenders) {
        rates.set(contender.name, spread_of(contender.rates));
        if (&contender != &contenders.front()) {
            std::vector<double> by_pair = contenders.front().rates;
            for (std::size_t pair = 0; pair < by_pair.size(); ++pair) {
                by_pair[pair] /= contender.rates[pair];
            }
            ratios.set(contender.name, spread_of(std::move(by_pair)));
        }
    }
    results.set("messages_per_second", std::move(rates));
    results.set("weir_over", std::move(ratios));
    return results;
}

std::string spread_text(const Value& spread, double unit, int digits) {
    return fmt::format("{0:.{3}f} ({1:.{3}f} to {2:.{3}f})", spread["median"].as_number() / unit,
                       spread["min"].as_number() / unit, spread["max"].as_number() / unit, digits);
}

void print_table(const Plan& plan, const Value& results) {
    fmt::print("{} messages in bursts of {}, from CPU {} to CPU {}: median (range) of {} x {}\n\n",
               size_text(plan.load.size), plan.load.burst, plan.cpus[0], plan.cpus[1], plan.pairs,
               duration_text(plan.load.duration));
    fmt::print("{:<10}{:<32}{}\n", "", "million messages a second", "weir is faster by");
    for (const Value::Entry& entry : results["messages_per_second"].entries()) {
        const Value& ratio = results["weir_over"][entry.key];
        fmt::print("{:<10}{:<32}{}\n", entry.key, spread_text(entry.value, 1e6, 3),
                   ratio.is_null() ? "-" : spread_text(ratio, 1, 1));
    }
}

int run(const Arguments& arguments) {
    const Plan plan = read_plan(arguments);
    std::vector<Contender> contenders;
    contenders.push_back({"weir", make_weir_peer(plan.load)});
    for (const Value& peer : plan.peers.items()) {
        const std::string name = peer.as_text();
        contenders.push_back(
            {name, name == "iceoryx" ? make_iceoryx_peer(plan.load) : make_zeromq_peer(plan.load)});
    }
    // In turn, and each time with another first, so that a drift of the host falls on all alike.
    for (std::size_t pair = 0; pair < plan.pairs; ++pair) {
        for (std::size_t turn = 0; turn < contenders.size(); ++turn) {
            Contender& contender = contenders[(pair + turn) % contenders.size()];
            contender.rates.push_back(run_trial(plan, contender));
        }
    }
    const Value results = results_of(plan, contenders);
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(results, 2));
    } else {
        print_table(plan, results);
    }
    return 0;
}

}  // namespace

Command link_command() {
    return {.name = "link",
            .summary = "Messages a second between two processes, beside iceoryx and ZeroMQ",
            .parameters = {{"--size", "Bytes a message (1 KiB)", "SIZE"},
                           {"--burst", "Messages sent together (1)", "N"},
                           {"--pairs", "Trials of each peer, taken in turn with the others' (7)", "N"},
                           {"--duration", "Length of a trial, after a tenth of it to warm up (1 s)", "TIME"},
                           {"--cpus", "The sender's CPU and the receiver's (the first two allowed)", "A,B"},
                           {"--peers", "What to run beside weir (iceoryx,zeromq)", "LIST"},
                           {"--json", "Print JSON, with every trial"}},
            .run = run,
            .footer =
                "Every peer writes and checks the first 8 bytes of each message, and may lose none.\n"
                "A host can run only one RouDi, so stop yours first, or use --peers zeromq."};
}

}  // namespace weir::bench
