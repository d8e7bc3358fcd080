#include <fmt/core.h>

#include <algorithm>

#include "cli/flag_values.h"
#include "cli/remote/status_poller.h"
#include "cli/remote/subjects.h"
#include "core/error.h"
#include "core/log.h"
#include "core/waiter.h"
#include "monitoring/report.h"
#include "monitoring/table.h"
#include "node/supervisor/signals.h"

namespace weir {
namespace {

/// What has been said of one node.
struct Watched {
    std::string name;
    Value configuration;
    /// The node's last event when its configuration was read. A reload makes a new one.
    std::string read_at = "never";
    SubjectValues told;
};

SubjectValues values_of(const StatusPoller::Node& polled, Watched& node) {
    if (!polled.error.empty()) {
        node.read_at = "never";
        return {{"/" + (node.name.empty() ? polled.address.label : node.name) + "/state", "unreachable"}};
    }
    if (polled.report.is_null()) {
        return {};
    }
    node.name = polled.report["node"].as_text();
    const std::span<const Value> events = polled.report["events"].items();
    const std::string latest = events.empty() ? "" : to_json(events.back());
    if (polled.address.url.empty() && latest != node.read_at) {
        try {
            node.configuration = polled.address.ask(request_to("describe"))["configuration"];
            node.read_at = latest;
        } catch (const Error&) {
            // It has gone just now, and the next look will say so.
        }
    }
    return subjects_of(polled.report, node.configuration);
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

/// Returns how many values are in the scope.
std::size_t tell_changes(const StatusPoller::Node& polled, Watched& node, const WatchScope& scope,
                         bool json) {
    const SubjectValues values = values_of(polled, node);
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
    const std::vector<NodeAddress> addresses = find_nodes(arguments);
    StatusPoller poller(addresses);
    std::vector<Watched> nodes(addresses.size());
    const bool once = arguments.has("--once");
    int status = 0;
    Signals signals;
    Waiter waiter;
    const Waiter::Watch stops = waiter.watch(signals.fd());
    for (bool first = true; signals.take_stops() == 0; first = false) {
        const std::span<const StatusPoller::Node> polled = poller.poll(once || (first && nodes.size() == 1));
        const auto has_failed = [](const StatusPoller::Node& node) { return !node.error.empty(); };
        if (first && std::ranges::all_of(polled, has_failed)) {
            throw Error(polled.front().error);
        }
        status = once && std::ranges::any_of(polled, has_failed) ? 1 : 0;
        std::size_t held = 0;
        for (std::size_t at = 0; at < nodes.size(); ++at) {
            held += tell_changes(polled[at], nodes[at], scope, arguments.has("--json"));
        }
        if (first && held == 0) {
            log_warning("nothing is in that scope now; `weir watch --once` lists the subjects");
        }
        if (std::fflush(stdout) != 0 && errno == EPIPE) {
            // A reader such as `head` has seen enough.
            std::clearerr(stdout);
            break;
        }
        if (once || std::ferror(stdout) != 0) {
            break;
        }
        waiter.wait(now() + interval);
    }
    return status;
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
