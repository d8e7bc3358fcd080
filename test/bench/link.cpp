#include <fmt/core.h>

#include "benchmarks.h"
#include "contest.h"
#include "core/options/units.h"
#include "link_trial.h"
#include "process.h"
#include "spread.h"

namespace weir::bench {
namespace {

using namespace cli;

struct Entrant {
    std::string name;
    std::unique_ptr<LinkPeer> peer;
    /// Messages a second, one for each pair.
    std::vector<double> rates;
};

struct Plan {
    Load load;
    std::uint64_t pairs = 0;
    CpuPair cpus{};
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
        {.name = "peers",
         .kind = OptionKind::choice,
         .fallback = "[iceoryx, zeromq]",
         .many = true,
         .choices = {"iceoryx", "zeromq"}},
    };
    const Value options = read_flags(arguments, schema);
    std::vector<unsigned> cpus = options.has("cpus") ? std::vector<unsigned>() : allowed_cpus();
    for (const Value& cpu : options["cpus"].items()) {
        cpus.push_back(static_cast<unsigned>(cpu.as_count()));
    }
    if (cpus.empty()) {
        throw UsageError("--cpus: name the sender's CPU and the receiver's, such as 2,3");
    }
    return {.load = {static_cast<std::uint32_t>(options["size"].as_size()),
                     static_cast<std::uint32_t>(options["burst"].as_count()),
                     options["duration"].as_duration(), false, arguments.has("--separate")},
            .pairs = options["pairs"].as_count(),
            .cpus = {cpus[0], cpus[1 % cpus.size()]},
            .peers = options["peers"]};
}

Value results_of(const Plan& plan, const std::vector<Entrant>& contenders) {
    Value results;
    results.set("size", plan.load.size);
    results.set("burst", plan.load.burst);
    results.set("messages_a_handle", plan.load.messages_a_handle());
    results.set("pairs", plan.pairs);
    results.set("duration_seconds", to_seconds(plan.load.duration));
    for (Value& cpus = results.set("cpus", Value::list()); const unsigned cpu : plan.cpus) {
        cpus.push(cpu);
    }
    Value rates = Value::map();
    Value ratios = Value::map();
    for (const Entrant& contender : contenders) {
        rates.set(contender.name, spread_of(contender.rates));
        if (&contender != &contenders.front()) {
            ratios.set(contender.name, ratios_of(contenders.front().rates, contender.rates));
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
    std::vector<Entrant> contenders;
    contenders.push_back({"weir", make_weir_peer(plan.load)});
    for (const Value& peer : plan.peers.items()) {
        const std::string name = peer.as_text();
        contenders.push_back(
            {name, name == "iceoryx" ? make_iceoryx_peer(plan.load) : make_zeromq_peer(plan.load)});
    }
    take_turns(contenders.size(), plan.pairs, [&](std::size_t index) {
        contenders[index].rates.push_back(stream_messages(*contenders[index].peer, plan.load, plan.cpus));
    });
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
                           {"--separate", "Give each message of a burst a handle of its own"},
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
