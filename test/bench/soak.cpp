#include <fmt/core.h>

#include <csignal>
#include <thread>

#include "bench_node.h"
#include "benchmarks.h"
#include "contest.h"
#include "core/error.h"
#include "monitoring/http_server.h"

namespace weir::bench {
namespace {

using namespace monitoring;
using namespace cli;

/// Finished files are removed, so it needs little room.
constexpr std::string_view rest_of_node = R"(  check: {type: verify}
  disk: {type: recorder, directory: data, rotate: {size: 256 MiB}, on_close: [rm]}
links: [{from: board, to: check}, {from: check, to: disk}]
fail_on: [dropped, dead_lettered, missing, corrupt]
)";

/// Its own pages, without those of the pools.
double private_mib(std::uint64_t pid) {
    constexpr std::string_view label = "RssAnon:";
    const std::string status = text_of(fmt::format("/proc/{}/status", pid));
    const std::size_t at = status.find(label);
    return at == std::string::npos ? 0 : std::stod(status.substr(at + label.size())) / 1024;
}

/// The next status in which every device has a process that is at work.
Value whole_status(const std::string& url) {
    for (;; std::this_thread::sleep_for(5ms)) {
        Value status = fetch_report(url);
        const auto is_running = [](const Value::Entry& device) {
            return device.value["state"].as_text() == "running";
        };
        if (std::ranges::all_of(status["devices"].entries(), is_running)) {
            return status;
        }
    }
}

int run(const Arguments& arguments) {
    const Value options = read_flags(
        arguments,
        {{.name = "duration", .kind = OptionKind::duration, .fallback = "20 min", .least = 1},
         {.name = "interval", .kind = OptionKind::duration, .fallback = "10 s", .least = 100'000'000}});
    BenchNode node("soak", "devices:\n" + generator(kib, 16) + std::string(rest_of_node));
    node.wait_for_start();
    const std::string url = node.url();
    const Instant start = now();
    Value before = whole_status(url);
    for (std::size_t round = 0; now() - start < options["duration"].as_duration(); ++round) {
        // The supervisor outlives them all, and the readout is left alone for half of the time, so that a
        // leak in either would show.
        const bool early = now() - start < options["duration"].as_duration() / 2;
        const std::array victims{"check", "disk", early ? "disk" : "board"};
        ::kill(static_cast<int>(before["devices"][victims[round % victims.size()]]["pid"].as_count()),
               SIGKILL);
        std::this_thread::sleep_for(options["interval"].as_duration());
        Value status = whole_status(url);
        const auto added = [&](const auto& read) {
            return read(status).as_number() - read(before).as_number();
        };
        double memory = private_mib(static_cast<std::uint64_t>(node.process().pid()));
        for (const Value::Entry& device : status["devices"].entries()) {
            memory += private_mib(device.value["pid"].as_count());
        }
        Value line;
        line.set("seconds", status["elapsed_seconds"]);
        line.set("frames_per_second", added([](const Value& each) {
                                          return each["devices"]["disk"]["frames_out"];
                                      }) / added([](const Value& each) { return each["elapsed_seconds"]; }));
        line.set("private_mib", memory);
        fmt::print("{}\n", to_json(line));
        std::fflush(stdout);
        before = std::move(status);
    }
    const Value report = node.stop();
    Value last;
    last.set("frames", report["devices"]["disk"]["frames_out"]);
    last.set("acquired", report["devices"]["board"]["frames_in"]);
    last.set("balanced", report["balanced"]);
    for (Value& restarts = last.set("restarts", Value::map());
         const Value::Entry& device : report["devices"].entries()) {
        restarts.set(device.key, device.value["restarts"]);
    }
    fmt::print("{}\n", to_json(last));
    return 0;
}

}  // namespace

Command soak_command() {
    return {
        .name = "soak",
        .summary =
            "generate -> verify -> recorder at full rate, with kills: its rate and memory, as JSON lines",
        .parameters = {{"--duration", "How long (20 min)", "TIME"},
                       {"--interval", "The time between kills, and between lines (10 s)", "TIME"}},
        .run = run,
        .footer = "It records in TMPDIR, and removes each file once it is finished. A lost frame fails it."};
}

}  // namespace weir::bench
