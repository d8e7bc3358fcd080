#include "benchmarks.h"
#include "contest.h"
#include "link_trial.h"

namespace weir::bench {
namespace {

using namespace cli;

void compare(Results& results, const Rounds& rounds, const std::string& mode, const std::string& other,
             std::unique_ptr<LinkPeer> (*make_other)(const Load&)) {
    const Load load{.size = kib, .duration = rounds.duration, .sleeps = mode == "sleeping"};
    const std::array peers{make_weir_peer(load), make_other(load)};
    Results::Figures medians = {{"weir", {}}, {other, {}}};
    Results::Figures tails = medians;
    take_turns(peers.size(), rounds.pairs, [&](std::size_t index) {
        const auto [median, tail] = time_round_trips(*peers[index], load, usual_cpus());
        medians[index].second.push_back(median);
        tails[index].second.push_back(tail);
    });
    results.add(mode + ", median", "us", medians);
    results.add(mode + ", 99th percentile", "us", tails);
}

int run(const Arguments& arguments) {
    const Rounds rounds(arguments);
    Results results(rounds);
    compare(results, rounds, "polling", "iceoryx", make_iceoryx_peer);
    compare(results, rounds, "sleeping", "zeromq", make_zeromq_peer);
    return results.print(arguments);
}

}  // namespace

Command round_trip_command() {
    return {.name = "round-trip",
            .summary = "The time of a 1 KiB message there and back, beside iceoryx and ZeroMQ",
            .parameters = Rounds::parameters(),
            .run = run,
            .footer = "While sleeping, weir never spins, though a device would for a moment."};
}

}  // namespace weir::bench
