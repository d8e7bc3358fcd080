#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>

#include "cli/flags.h"
#include "cli/remote/nodes.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/options.h"
#include "core/options/value.h"
#include "core/text.h"
#include "core/waiter.h"
#include "monitoring/report.h"
#include "monitoring/summary.h"
#include "node/supervisor/signals.h"
#include "transport/channel/subscriptions.h"

namespace weir::cli {
namespace {

/// What can be watched, by subject: "/lab1/board/state".
using SubjectValues = std::map<std::string, Value>;

const std::map<std::string_view, std::vector<std::string>> kinds = {
    {"nodes", {"/*/state", "/*/run", "/*/balanced", "/*/failures"}},
    {"devices", {"/*/*/state", "/*/*/pid", "/*/*/restarts", "/*/*/trouble", "/*/*/bottleneck"}},
    {"queues", {"/*/*/queues"}},
    {"traffic", {"/*/*/traffic"}},
    {"sources", {"/*/*/sources"}},
    {"options", {"/*/*/options"}},
    {"subscriptions", {"/*/*/subscriptions", "/*/*/peers"}},
    {"cpu", {"/*/*/cpu"}},
    {"memory", {"/*/*/memory"}},
};

/// A map's keys become levels.
void add_tree(SubjectValues& values, const std::string& subject, const Value& value) {
    if (!value.is_map()) {
        values[subject] = value;
        return;
    }
    for (const Value::Entry& entry : value.entries()) {
        add_tree(values, subject + "/" + entry.key, entry.value);
    }
}

void add_keys(SubjectValues& values, const std::string& above, const Value& map,
              std::initializer_list<std::string_view> keys) {
    for (const std::string_view key : keys) {
        if (map.has(key)) {
            add_tree(values, fmt::format("{}/{}", above, key), map[key]);
        }
    }
}

std::string socket_name(const Value& socket) {
    return fmt::format("{}[{}]", socket["channel"].as_text(), socket["index"].as_text());
}

void add_device(SubjectValues& values, const std::string& above, const Value& device) {
    add_keys(values, above, device, {"state", "pid", "restarts", "trouble", "bottleneck"});
    add_keys(values, above + "/traffic", device,
             {"frames_in", "frames_out", "filtered", "dead_lettered", "dropped"});
    values[above + "/cpu"] = static_cast<std::uint64_t>(std::lround(100 * device["cpu_share"].as_number()));
    values[above + "/memory"] = device["memory_bytes"];
    add_keys(values, above + "/queues", device["pool"], {"free_slots"});
    for (const char* list : {"sockets", "channels"}) {
        for (const Value& socket : device[list].items()) {
            const std::string name = socket_name(socket);
            values[fmt::format("{}/queues/{}", above, name)] = socket["queue_depth"];
            values[fmt::format("{}/peers/{}", above, name)] = socket["peers"];
            add_keys(values, fmt::format("{}/traffic/{}", above, name), socket,
                     {"messages", "bytes", "messages_tx", "bytes_tx", "messages_rx", "bytes_rx", "dropped"});
        }
    }
}

void add_options(SubjectValues& values, const std::string& above, Value options) {
    for (const Value::Entry& channel : options["channels"].entries()) {
        for (std::size_t index = 0; const Value& socket : channel.value.items()) {
            const std::string name = fmt::format("{}[{}]", channel.key, index++);
            add_tree(values, fmt::format("{}/options/{}", above, name), socket);
            if (socket["type"].as_text() == "sub") {
                values[fmt::format("{}/subscriptions/{}", above, name)] = socket["subscribe"];
            }
        }
    }
    options.erase("channels");
    add_tree(values, above + "/options", options);
}

std::string source_name(const Value& source) {
    std::string name;
    for (const Value::Entry& field : source["id"].entries()) {
        name += fmt::format("{}{}={}", name.empty() ? "" : ",", field.key, field.value.as_text());
    }
    return source.has("overflow") ? "overflow" : name.empty() ? "all" : name;
}

/// `configuration` may be null.
SubjectValues subjects_of(const Value& report, const Value& configuration) {
    const std::string node = "/" + report["node"].as_text();
    SubjectValues values;
    add_keys(values, node, report, {"state", "run", "balanced", "quality", "losses", "failures"});
    for (const Value::Entry& device : report["devices"].entries()) {
        add_device(values, node + "/" + device.key, device.value);
    }
    for (const Value::Entry& device : configuration["devices"].entries()) {
        add_options(values, node + "/" + device.key, device.value);
    }
    for (const Value::Entry& board : report["between_runs"].entries()) {
        values[fmt::format("{}/{}/traffic/between_runs", node, board.key)] = board.value["frames"];
    }
    for (const Value& source : report["sources"].items()) {
        add_keys(values,
                 fmt::format("{}/{}/sources/{}", node, source["device"].as_text(), source_name(source)),
                 source, {"frames", "missing", "repeated", "reordered", "resets"});
    }
    return values;
}

/// What a user asks to watch: a subject with wildcards, which takes in all below it, or the name of a kind.
class WatchScope {
public:
    /// Throws UsageError.
    explicit WatchScope(const std::string& text) {
        if (text.starts_with('/')) {
            patterns_ = {text.substr(0, text.find_last_not_of('/') + 1)};
        } else if (const auto kind = kinds.find(lower_case(text)); kind != kinds.end()) {
            patterns_ = kind->second;
        } else {
            std::vector<std::string_view> names;
            for (const auto& [name, patterns] : kinds) {
                names.push_back(name);
            }
            throw UsageError(fmt::format("a scope is a subject such as /lab1/board, or a kind, unlike {}{}",
                                         in_quotes(text), suggestion(text, names)));
        }
    }

    bool holds(std::string_view subject) const {
        return std::ranges::any_of(patterns_, [subject](const std::string& pattern) {
            return transport::subject_matches(pattern, subject) ||
                   transport::subject_matches(pattern + "/...", subject);
        });
    }

private:
    std::vector<std::string> patterns_;
};

/// What has been printed for one node.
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
            // The node has just exited. The next poll will report that.
        }
    }
    return subjects_of(polled.report, node.configuration);
}

void print_change(const std::string& subject, const Value& value, bool json) {
    const Value time = monitoring::time_report(wall_time());
    if (json) {
        Value line;
        line.set("time", time);
        line.set("subject", subject);
        line.set("value", value);
        fmt::print("{}\n", to_json(line));
    } else {
        const std::string shown = value.kind() == Value::Kind::text ? value.as_text() : to_json(value);
        fmt::print("{} {} {}\n", time.as_text(), monitoring::printable(subject),
                   monitoring::printable(shown));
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
    const Duration interval =
        std::max<Duration>(flag_or(arguments, "--interval", "200 ms").as_duration(), 10ms);
    const std::vector<NodeAddress> addresses = find_nodes(arguments);
    StatusPoller poller(addresses);
    std::vector<Watched> nodes(addresses.size());
    const bool once = arguments.has("--once");
    int status = 0;
    node::Signals signals;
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
        if (!flush_output() || once) {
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

}  // namespace weir::cli
