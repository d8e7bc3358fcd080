// Whole nodes: beside ZeroMQ, and beside themselves as they grow.

#include <fmt/core.h>
#include <httplib.h>
#include <unistd.h>

#include "bench_node.h"
#include "benchmarks.h"
#include "cli/flags.h"
#include "contest.h"
#include "core/error.h"
#include "core/options/units.h"
#include "link_trial.h"
#include "monitoring/http_server.h"
#include "monitoring/observer.h"

namespace weir::bench {
namespace {

using namespace monitoring;
using namespace cli;

constexpr std::string_view frame_rate = "M frames/s";

Contender node(std::string name, const std::string& body, const Rounds& rounds) {
    return {std::move(name), [body, &rounds] {
                return million_frames_a_second(BenchNode("node", body, rounds.duration).report());
            }};
}

int run_chain(const Arguments& arguments) {
    const Rounds rounds(arguments);
    Results results(rounds);
    for (const ByteCount size : rounds.sizes) {
        const Load load{.size = static_cast<std::uint32_t>(size), .duration = rounds.duration};
        const auto one_hop = [&load] {
            return stream_messages(*make_zeromq_peer(load), load, usual_cpus()) / 1e6;
        };
        results.hold(size_text(size), frame_rate,
                     {node("weir", chain(size, 1), rounds), {"zeromq", one_hop}});
    }
    return results.print(arguments);
}

std::string fan_out(std::size_t receivers) {
    std::string devices = "devices:\n" + generator(kib);
    std::string names;
    for (std::size_t index = 0; index < receivers; ++index) {
        devices += fmt::format("  end{}: {{type: discard}}\n", index);
        names += fmt::format("end{}, ", index);
    }
    return fmt::format("{}links: [{{from: board, to: [{}], pattern: push}}]\n", devices, names);
}

double scraped_rate(const Rounds& rounds) {
    BenchNode scraped("node", chain(kib, 1), rounds.duration);
    httplib::Client client(scraped.url());
    for (Instant next = now(); !scraped.process().has_output();
         std::this_thread::sleep_until(next += 100ms)) {
        client.Get("/metrics");
    }
    return million_frames_a_second(scraped.report());
}

double seconds_to_start() {
    const Instant start = now();
    BenchNode started("node", chain(kib, 8));
    started.wait_for_start();
    return to_seconds(now() - start);
}

/// Of all its processes, with a board at 1 Hz.
double idle_percent(const Rounds& rounds) {
    BenchNode idle("node", chain(kib, 8), {"--set=devices.board.driver.rate=1 Hz"});
    idle.wait_for_start();
    const Value report = fetch_report(idle.url());
    const auto cpu_seconds = [&] {
        double sum = to_seconds(cpu_time_of(idle.process().pid()));
        for (const Value::Entry& device : report["devices"].entries()) {
            sum += to_seconds(cpu_time_of(static_cast<int>(device.value["pid"].as_count())));
        }
        return sum;
    };
    std::this_thread::sleep_for(rounds.duration / 10);
    const double before = cpu_seconds();
    std::this_thread::sleep_for(rounds.duration);
    return 100 * (cpu_seconds() - before) / to_seconds(rounds.duration);
}

int run_scale(const Arguments& arguments) {
    const Rounds rounds(arguments);
    Results results(rounds);
    results.hold("sources", frame_rate,
                 {node("4096", chain(kib, 1, max_sources), rounds), node("1", chain(kib, 1), rounds)});
    results.hold("receivers", frame_rate, {node("32", fan_out(32), rounds), node("1", fan_out(1), rounds)});
    results.hold("devices", frame_rate, {node("8", chain(kib, 6), rounds), node("2", chain(kib, 0), rounds)});
    results.hold(
        "scrapes", frame_rate,
        {{"10 Hz", [&rounds] { return scraped_rate(rounds); }}, node("none", chain(kib, 1), rounds)});
    results.hold("start", "s", {{"10 devices", seconds_to_start}});
    results.hold("idle", "% of a core", {{"10 devices", [&rounds] { return idle_percent(rounds); }}});
    return results.print(arguments);
}

/// Takes runs through the Python package, and prints the milliseconds of each start and stop.
constexpr const char* run_timer = R"(
import json, sys, time
sys.path.insert(0, sys.argv[1])
import weir

def timed(call):
    begun = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - begun)

node = weir.Node(sys.argv[2])
# The first run may have to wait for the node to take its memory.
node.start()
node.stop()
runs, end = [], time.monotonic() + float(sys.argv[4])
while len(runs) < int(sys.argv[3]) or time.monotonic() < end:
    runs.append({"start": timed(node.start), "stop": timed(node.stop)})
print(json.dumps(runs))
)";

int run_start(const Arguments& arguments) {
    constexpr std::string_view body = R"(devices:
  board:
    type: readout
    driver: {{type: udp, listen: "127.0.0.1:0", buffer: 64 KiB}}
    format:
      header: 8
      length: 1024
      byte_order: little
      fields: {{image: {{offset: 0, size: 4}}, part: {{offset: 4, size: 4}}}}
  join: {{type: assembler, key: image, index: part, parts: 16, buffer: {}}}
  disk: {{type: recorder, directory: data}}
links: [{{from: board, to: join}}, {{from: join, to: disk}}]
)";
    const Rounds rounds(arguments);
    Results results(rounds);
    const std::string name = fmt::format("start-{}", ::getpid());
    const ByteCount size = flag_value("--buffer", arguments.get("--buffer").value_or("1 GiB")).as_size();
    BenchNode idle(name, fmt::format(body, size), std::vector<std::string>{"--idle"});
    idle.logged("waiting for ");
    Process python("Python", [&]() -> std::string {
        become({WEIR_PYTHON, "-B", "-c", run_timer, WEIR_PYTHON_PACKAGES, "bench-" + name,
                std::to_string(rounds.pairs), std::to_string(to_seconds(rounds.duration))});
    });
    idle.read_until_output_of(python);
    const Value runs = parse_json(python.finish());
    for (const std::string call : {"start", "stop"}) {
        std::vector<double> times;
        for (const Value& run : runs.items()) {
            times.push_back(run[call].as_number());
        }
        results.add(call + ", " + size_text(size), "ms", {{"weir", times}});
    }
    idle.stop();
    return results.print(arguments);
}

}  // namespace

Command start_command() {
    return {.name = "start",
            .summary = "How long `start` and `stop` take from Python, on UDP -> assembler -> recorder",
            .parameters = Rounds::parameters({{"--buffer", "The assembler's buffer (1 GiB)", "SIZE"}}),
            .run = run_start};
}

Command node_command() {
    return {.name = "node",
            .summary = "generate -> relay -> discard in `weir run`, beside one hop of ZeroMQ",
            .parameters = Rounds::parameters({{"--sizes", "Bytes a frame (1 KiB)", "LIST"}}),
            .run = run_chain};
}

Command scale_command() {
    return {
        .name = "scale",
        .summary = "What more sources, receivers, devices and scrapes cost; a node's start, and its idling",
        .parameters = Rounds::parameters(),
        .run = run_scale};
}

}  // namespace weir::bench
