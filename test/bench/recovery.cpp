#include <fmt/core.h>
#include <httplib.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "benchmarks.h"
#include "core/error.h"
#include "core/options/options.h"
#include "core/options/yaml.h"
#include "process.h"
#include "scratch.h"
#include "spread.h"

namespace weir::bench {
namespace {

using namespace cli;

constexpr Duration patience = 30s;
constexpr Duration poll_interval = 1ms;
constexpr std::array<const char*, 3> devices = {"readout", "relay", "recorder"};

// Finished files are removed, so that disk use does not grow with the number of kills.
constexpr std::string_view configuration = R"(name: recovery
monitoring: {listen: "127.0.0.1:0"}
devices:
  readout: {type: readout, format: sim, driver: {type: sim, generate: {size: 1 KiB}}}
  relay: {type: relay}
  recorder: {type: recorder, directory: data, rotate: {size: 64 MiB}, on_close: [rm]}
links:
  - {from: readout, to: relay}
  - {from: relay, to: recorder}
)";

/// A `weir run` of the program that lies beside this one, seen from outside as an operator sees it.
class Node {
public:
    explicit Node(const std::string& rate)
        : process_("weir run", [&]() -> std::string {
              scratch_.become_weir(configuration, {"--set", "devices.readout.driver.rate=" + rate});
          }) {
        constexpr std::string_view serving = "serving http://127.0.0.1:";
        wait_until("start", [&] {
            const std::string log = text_of(scratch_ / "log");
            const std::size_t at = log.find(serving);
            port_ = at == std::string::npos ? 0 : std::stoi(log.substr(at + serving.size()));
            return port_ != 0;
        });
    }

    /// The first status from now on for which `wanted` holds.
    Value status_when(std::string_view what, const std::function<bool(const Value&)>& wanted) const {
        Value status;
        wait_until(what, [&] {
            const httplib::Result reply = httplib::Client("127.0.0.1", port_).Get("/api/status");
            return reply && reply->status == 200 && wanted(status = parse_json(reply->body));
        });
        return status;
    }

    /// Drains the node and returns its report. Throws Error if the run failed.
    Value stop() {
        process_.terminate();
        process_.finish();
        return parse_json(text_of(scratch_ / "report.json"));
    }

private:
    void wait_until(std::string_view what, const std::function<bool()>& done) const {
        for (const Instant end = now() + patience; !done(); std::this_thread::sleep_for(poll_interval)) {
            if (process_.has_output() || now() > end) {
                throw Error(
                    fmt::format("the node did not {}. Its log:\n{}", what, text_of(scratch_ / "log")));
            }
        }
    }

    Scratch scratch_;
    Process process_;
    int port_ = 0;
};

std::uint64_t count_of(const Value& status, std::string_view device, std::string_view key) {
    return status["devices"][device][key].as_count();
}

/// Waits until the recorder holds more distinct frames than the readout has published by now. One of them
/// must then have crossed the whole chain since this call: no resend and no stale count can pass for it.
Value wait_for_new_frame(const Node& node) {
    const Value before =
        node.status_when("run", [](const Value& status) { return status["state"].as_text() == "running"; });
    return node.status_when("store a new frame", [&](const Value& status) {
        return count_of(status, "recorder", "frames_out") > count_of(before, "readout", "frames_out");
    });
}

/// Milliseconds from a SIGKILL until a frame that was published after the death has been stored.
double time_recovery(const Node& node, std::string_view device) {
    // Twice, so that the last recovery is well over.
    wait_for_new_frame(node);
    const Value before = wait_for_new_frame(node);
    const auto pid = static_cast<pid_t>(count_of(before, device, "pid"));
    const Instant start = now();
    if (pid <= 0 || ::kill(pid, SIGKILL) != 0) {
        throw_errno(fmt::format("cannot kill the {}", device));
    }
    node.status_when("restart the device", [&](const Value& status) {
        return count_of(status, device, "restarts") > count_of(before, device, "restarts");
    });
    wait_for_new_frame(node);
    return 1e3 * to_seconds(now() - start);
}

/// The number of frames, once it is clear that the recorder stored each that the board made.
std::uint64_t check_nothing_lost(const Value& report) {
    const std::uint64_t frames = count_of(report, "readout", "frames_in");
    bool whole = report["complete"].as_flag() && report["balanced"].as_flag() &&
                 count_of(report, "recorder", "frames_out") == frames;
    for (const Value& source : report["sources"].items()) {
        whole = whole && source["missing"].as_count() == 0 && source["repeated"].as_count() == 0;
    }
    if (!whole) {
        throw Error("frames were lost or repeated: " + to_json(report, 2));
    }
    return frames;
}

void print_table(const Value& results) {
    fmt::print("Milliseconds from SIGKILL until a new frame is stored: {} kills of each device, at {}\n\n",
               results["kills"].as_count(), results["rate"].as_text());
    fmt::print("{:<10}{:>10}{:>10}{:>10}\n", "", "median", "p90", "max");
    for (const Value::Entry& entry : results["milliseconds"].entries()) {
        fmt::print("{:<10}{:>10.1f}{:>10.1f}{:>10.1f}\n", entry.key, entry.value["median"].as_number(),
                   entry.value["p90"].as_number(), entry.value["max"].as_number());
    }
    fmt::print("\nAll {} frames were stored.\n", results["frames"].as_count());
}

int run(const Arguments& arguments) {
    const Schema schema = {{.name = "kills", .kind = OptionKind::count, .least = 1, .most = 100'000}};
    Value given;
    given.set("kills", parse_flag_value(arguments.get("--kills").value_or("20"), "--kills"));
    const std::uint64_t kills = apply_schema(schema, given, "weir-bench recovery", ".")["kills"].as_count();
    const std::string rate = arguments.get("--rate").value_or("10 kHz");
    if (rate != "max") {
        parse_flag_value(rate, "--rate").as_rate();
    }

    Node node(rate);
    std::array<std::vector<double>, devices.size()> times;
    for (std::uint64_t round = 0; round < kills; ++round) {
        for (std::size_t at = 0; at < devices.size(); ++at) {
            times[at].push_back(time_recovery(node, devices[at]));
        }
    }
    const Value report = node.stop();

    Value results;
    results.set("kills", kills);
    results.set("rate", rate);
    results.set("frames", check_nothing_lost(report));
    Value milliseconds;
    Value restarts;
    for (std::size_t at = 0; at < devices.size(); ++at) {
        milliseconds.set(devices[at], spread_of(times[at]));
        restarts.set(devices[at], count_of(report, devices[at], "restarts"));
    }
    results.set("restarts", std::move(restarts));
    results.set("milliseconds", std::move(milliseconds));
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(results, 2));
    } else {
        print_table(results);
    }
    return 0;
}

}  // namespace

Command recovery_command() {
    return {.name = "recovery",
            .summary = "The time from killing a device until data flows again",
            .parameters = {{"--kills", "How often each device is killed (20)", "N"},
                           {"--rate", "The pace of the board's 1 KiB frames, or max (10 kHz)", "RATE"},
                           {"--json", "Print JSON, with every kill"}},
            .run = run,
            .footer =
                "Runs generate -> relay -> recorder in a folder under TMPDIR. The clock stops when a frame\n"
                "that was published after the death has been stored. A lost frame makes the status 1."};
}

}  // namespace weir::bench
