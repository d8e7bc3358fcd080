#include <fmt/core.h>

#include "core/error.h"
#include "core/log.h"
#include "core/waiter.h"
#include "monitoring/report.h"
#include "monitoring/table.h"
#include "node/commands/flag_values.h"
#include "node/control/node_address.h"
#include "node/supervisor/signals.h"
#include "node/view/subjects.h"

namespace weir {
namespace {

/// One node, and what has been said of it.
struct Watched {
    NodeAddress address;
    std::string name = address.label;
    Value configuration;
    /// The node's last event when its configuration was read. A reload makes a new one.
    std::string read_at = "never";
    SubjectValues told;
};

SubjectValues look_at(Watched& node) {
    const Value report = node.address.ask(request_to("status"));
    node.name = report["node"].as_text();
    const std::span<const Value> events = report["events"].items();
    const std::string latest = events.empty() ? "" : to_json(events.back());
    if (node.address.url.empty() && latest != node.read_at) {
        node.configuration = node.address.ask(request_to("describe"))["configuration"];
        node.read_at = latest;
    }
    return subjects_of(report, node.configuration);
}

void print_change(const std::string& subject, const Value& value, bool json) {
    const Value time = time_report(wall_time());
    if (json) {
        Value line;
        line.set("time", time);
        line.set("subject", subject);
        line.set("value", value);
        fmt::print("{}\n", to_json(line));
    } else {
        const std::string shown = value.kind() == Value::Kind::text ? value.as_text() : to_json(value);
        fmt::print("{} {} {}\n", time.as_text(), printable(subject), printable(shown));
    }
}

/// Returns how many values are in the scope. Throws Error only if the node `must_answer`.
std::size_t tell_changes(Watched& node, const WatchScope& scope, bool json, bool must_answer) {
    SubjectValues values;
    try {
        values = look_at(node);
    } catch (const Error&) {
        if (must_answer) {
            throw;
        }
        node.read_at = "never";
        values["/" + node.name + "/state"] = "unreachable";
    }
    std::size_t held = 0;
    for (const auto& [subject, value] : values) {
        if (scope.holds(subject)) {
            ++held;
            const auto [told, is_new] = node.told.emplace(subject, value);
            if (is_new || to_json(std::exchange(told->second, value)) != to_json(value)) {
                print_change(subject, value, json);
            }
        }
    }
    return held;
}

int watch(const Arguments& arguments) {
    const WatchScope scope(arguments.get("SCOPE").value_or("/"));
    const Duration interval = std::max<Duration>(
        flag_value("--interval", arguments.get("--interval").value_or("200 ms")).as_duration(), 10ms);
    std::vector<Watched> nodes;
    for (const NodeAddress& address : find_nodes(arguments)) {
        nodes.push_back({address});
    }
    Signals signals;
    Waiter waiter;
    const Waiter::Watch stops = waiter.watch(signals.fd());
    for (bool first = true; signals.take_stops() == 0; first = false) {
        std::size_t held = 0;
        for (Watched& node : nodes) {
            held += tell_changes(node, scope, arguments.has("--json"), first);
        }
        if (first && held == 0) {
            log_warning("nothing is in that scope now; `weir watch --once` lists the subjects");
        }
        if (std::fflush(stdout) != 0 && errno == EPIPE) {
            // A reader such as `head` has seen enough.
            std::clearerr(stdout);
            break;
        }
        if (arguments.has("--once") || std::ferror(stdout) != 0) {
            break;
        }
        waiter.wait(now() + interval);
    }
    return 0;
}

}  // namespace

Command watch_command() {
    std::vector<Parameter> parameters = node_parameters();
    parameters.insert(
        parameters.begin(),
        {"SCOPE",
         "A subject such as '/lab1/*/state', or nodes, devices, queues, traffic, sources, options, "
         "subscriptions, cpu or memory; by default everything"});
    parameters.push_back({"--interval", "The time between looks (200 ms)", "TIME"});
    parameters.push_back({"--once", "Print the present values, and end"});
    parameters.push_back({"--json", "Print one JSON object a line"});
    return {.name = "watch",
            .summary = "Print the values of running nodes, and then each change",
            .parameters = std::move(parameters),
            .run = watch,
            .footer = "Examples:\n  weir watch devices\n  weir watch '/lab1/board/sources/*/missing' --json"};
}

}  // namespace weir
