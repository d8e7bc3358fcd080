#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <future>
#include <span>
#include <utility>

#include "cli/remote/nodes.h"
#include "cli/remote/top.h"
#include "core/error.h"
#include "core/options/make_value.h"
#include "core/options/options.h"
#include "core/options/units.h"
#include "core/text.h"
#include "monitoring/summary.h"

namespace weir::cli {
namespace {

/// One node of a list, and its last answer.
struct ListedNode {
    NodeAddress address;
    /// Receivers have a lower rank than their senders.
    std::uint64_t rank = 0;
    Value result;
    /// The exit status that its answer calls for.
    int status = 0;
    std::string error;
};

constexpr std::uint64_t every_rank = UINT64_MAX;

bool all_well(std::span<const ListedNode> members) {
    return std::ranges::all_of(members, [](const ListedNode& member) { return member.status == 0; });
}

/// Sends the request to all nodes of that rank in parallel, and skips those that have failed.
void ask_nodes(std::span<ListedNode> members, const Value& request, std::uint64_t rank = every_rank) {
    std::vector<std::future<void>> calls;
    for (ListedNode& member : members) {
        if (member.status == 0 && (rank == every_rank || rank == member.rank)) {
            calls.push_back(std::async(std::launch::async, [&member, &request] {
                try {
                    member.result = member.address.ask(request);
                } catch (const Error& error) {
                    member.result = {};
                    member.error = error.what();
                    member.status = dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
                }
            }));
        }
    }
    for (std::future<void>& call : calls) {
        call.get();
    }
}

Value with_flag(Value request, std::string_view flag) {
    request.set(flag, true);
    return request;
}

/// Sends `request` to all nodes, and reads each node's rank from its answer.
void survey(std::span<ListedNode> members, const Value& request) {
    ask_nodes(members, request);
    for (ListedNode& member : members) {
        member.rank = member.status == 0 ? member.result["rank"].as_count() : 0;
    }
}

std::size_t count_above(std::span<const ListedNode> members, std::uint64_t rank) {
    return static_cast<std::size_t>(
        std::ranges::count_if(members, [rank](const ListedNode& other) { return other.rank > rank; }));
}

void stop_by_rank(std::span<ListedNode> members) {
    for (const std::uint64_t rank : {2, 1, 0}) {
        ask_nodes(members, request_to("stop"), rank);
    }
}

/// Gives `error` to each node that has no error of its own.
void fail_the_rest(std::span<ListedNode> members, std::string_view error) {
    for (ListedNode& member : members) {
        if (member.status == 0) {
            member = {.address = member.address, .status = 1, .error = std::string(error)};
        }
    }
}

/// Asks each node to check the request, and returns a run number that is free on all of them.
std::uint64_t prepare_start(std::span<ListedNode> members, const Value& request) {
    survey(members, with_flag(request, "dry"));
    const bool is_limited = request.has("frames") || request.has("duration");
    std::uint64_t next = 1;
    for (ListedNode& member : members) {
        const Value about = std::exchange(member.result, {});
        if (member.status != 0) {
            continue;
        }
        next = std::max(next, about["next_run"].as_count());
        if (is_limited && about["has_board"].as_flag() && count_above(members, member.rank) != 0) {
            member.status = 2;
            member.error =
                "it has a board and also receives, so --frames or --duration would cut its senders off. Use "
                "`weir ctl stop`";
        }
    }
    return next;
}

/// Starts receivers before their senders. All start, with one number, or none stays running.
void start_in_order(std::span<ListedNode> members, Value request) {
    const std::uint64_t next = prepare_start(members, request);
    if (!all_well(members)) {
        return fail_the_rest(members, "it takes no run, since another node cannot");
    }
    if (!request.has("run")) {
        request.set("run", next);
    }
    for (std::uint64_t rank = 0; rank <= 2 && all_well(members); ++rank) {
        Value own = request;
        // A receiver that stopped at the count of one readout would leave the others' frames behind.
        if (count_above(members, rank) != 0) {
            own.erase("frames");
            own.erase("duration");
        }
        // A receiver with several senders is held, or it could end with a quick sender before a slow one has
        // started.
        own.set("hold", count_above(members, rank) > 1);
        ask_nodes(members, own, rank);
    }
    for (std::uint64_t rank = 0; count_above(members, rank) > 1 && all_well(members); ++rank) {
        ask_nodes(members, request_to("release"), rank);
    }
    if (all_well(members)) {
        return;
    }
    std::vector<ListedNode> started;
    std::ranges::copy_if(members, std::back_inserter(started),
                         [](const ListedNode& member) { return !member.result.is_null(); });
    stop_by_rank(started);
    fail_the_rest(members, fmt::format("run {} is given up, since another node cannot start it",
                                       request["run"].as_text()));
}

/// Stops senders before their receivers.
void stop_in_order(std::span<ListedNode> members) {
    survey(members, request_to("describe"));
    stop_by_rank(members);
}

/// Reloads all nodes, or none if any of them finds a mistake in its file.
void reload_together(std::span<ListedNode> members) {
    ask_nodes(members, with_flag(request_to("reload"), "dry"));
    if (all_well(members)) {
        ask_nodes(members, request_to("reload"));
    } else {
        fail_the_rest(members, "nothing was reloaded, since another node cannot");
    }
}

void print_line(const std::string& text) {
    fmt::print("{}\n", monitoring::printable(text));
}

void show_state(const Value& report) {
    const std::string node = report["node"].as_text();
    const std::string state = report["state"].as_text();
    print_line(state != "idle" ? fmt::format("{}: run {} is {}", node, report["run"].as_text(), state)
               : report["started"].is_null()
                   ? node + ": idle, with no run yet"
                   : fmt::format("{}: idle after run {}", node, report["run"].as_text()));
}

void show_warnings(const Value& report) {
    for (const TopLine& note : run_notes(report)) {
        print_line("  " + note.text);
    }
}

void show_pause(const Value& report) {
    show_state(report);
    show_warnings(report);
}

void show_status(const Value& report) {
    show_state(report);
    for (const Value::Entry& device : report["devices"].entries()) {
        const Value& entry = device.value;
        const Value& between = report["between_runs"][device.key]["frames"];
        print_line(fmt::format("  {:<16} {:<10} {:<10} {:>12} frames out{}{}{}", device.key,
                               entry["type"].as_text(), entry["state"].as_text(),
                               entry["frames_out"].as_text(),
                               between.is_null() ? "" : fmt::format(", {} between runs", between.as_text()),
                               entry["bottleneck"].as_flag() ? "; the bottleneck" : "",
                               entry["trouble"].is_null() ? "" : ": " + entry["trouble"].as_text()));
    }
    for (const Value& branch : report["ledger"]["hits"].items()) {
        std::string ends;
        for (const Value& end : branch["to"].items()) {
            ends += (ends.empty() ? "" : ", ") + end.as_text();
        }
        std::string counts;
        for (const Value::Entry& count : branch.entries()) {
            if (count.key != "to" && count.value.as_count() != 0) {
                counts += fmt::format("{}{} {}", counts.empty() ? "" : ", ",
                                      count_text(count.value.as_count()), count.key);
            }
        }
        print_line(fmt::format("  hits to {}: {}", ends, counts.empty() ? "none" : counts));
    }
    if (!report["started"].is_null()) {
        print_line(fmt::format("  quality: {}", quality_text(report)));
    }
    show_warnings(report);
}

void show_end(const Value& report) {
    if (report["started"].is_null()) {
        return show_state(report);
    }
    std::uint64_t frames = 0;
    for (const Value& stream : report["ledger"]["streams"].items()) {
        frames +=
            report["devices"][stream["device"].as_text()].has("combined") ? 0 : stream["acquired"].as_count();
    }
    print_line(fmt::format("{}: run {} has ended with {} frames; the ledger {}, and the quality is {}",
                           report["node"].as_text(), report["run"].as_text(), count_text(frames),
                           report["balanced"].as_flag() ? "balances" : "does not balance",
                           quality_text(report)));
    show_warnings(report);
}

void show_triggered(const Value& result) {
    for (const Value& device : result["triggered"].items()) {
        print_line("triggered " + device.as_text());
    }
}

void show_reloaded(const Value& result) {
    print_line(result["node"].as_text() + ": reloaded, for the next run");
}

/// Something to ask of nodes. RunControl::answer() is the other end.
struct Action {
    enum class Order { any, sinks_first, sinks_last, together };

    std::string_view name;
    Order order;
    /// Prints the result for people.
    void (*show)(const Value& result);
};

constexpr std::array actions = {
    Action{"status", Action::Order::any, show_status},
    Action{"start", Action::Order::sinks_first, show_state},
    Action{"stop", Action::Order::sinks_last, show_end},
    Action{"wait", Action::Order::any, show_end},
    Action{"pause", Action::Order::any, show_pause},
    Action{"resume", Action::Order::any, show_pause},
    Action{"reload", Action::Order::together, show_reloaded},
    Action{"trigger", Action::Order::any, show_triggered},
};

const Action& find_action(const std::string& name) {
    const auto* const found = std::ranges::find(actions, name, &Action::name);
    if (found == actions.end()) {
        throw UsageError(fmt::format("weir ctl: unknown action {}{}", in_quotes(name),
                                     suggestion(name, names_of(actions, &Action::name))));
    }
    return *found;
}

Value request_of(const Action& action, const Arguments& arguments) {
    struct Part {
        std::string_view flag;
        std::string_view key;
        std::string_view action;
    };
    Value request = request_to(action.name);
    for (const Part& part : {Part{"DEVICE", "device", "trigger"}, Part{"--run", "run", "start"},
                             Part{"--frames", "frames", "start"}, Part{"--duration", "duration", "start"},
                             Part{"--comment", "comment", "start"}, Part{"--tag", "tags", "start"}}) {
        if (arguments.has(part.flag) && action.name != part.action) {
            throw UsageError(fmt::format("weir ctl: {} is only for '{}'", part.flag, part.action));
        }
        Value values;
        for (const std::string& text : arguments.all(part.flag)) {
            values.push(text);
        }
        if (!values.is_null()) {
            request.set(part.key, part.key == "tags" ? values : values.items().back());
        }
    }
    return request;
}

int show_all(const std::vector<ListedNode>& members, const Action& action, const Arguments& arguments) {
    const bool json = arguments.has("--json");
    const bool is_list = members.size() != 1 || arguments.has("--nodes");
    int status = 0;
    Value results = Value::list();
    for (const ListedNode& member : members) {
        const bool run_failed = action.show == show_end && !member.result["failures"].items().empty();
        status = std::max({status, member.status, run_failed ? 1 : 0});
        Value& result = results.push(member.result);
        if (member.status != 0) {
            result.set("node", member.address.label);
            result.set("error", member.error);
            std::fflush(stdout);
            fmt::print(stderr, "{}{}\n", is_list ? monitoring::printable(member.address.label) + ": " : "",
                       member.error);
        } else if (!json) {
            action.show(member.result);
        }
    }
    if (json && (is_list || members.front().status == 0)) {
        fmt::print("{}\n", to_json(is_list ? results : members.front().result, 2));
    }
    return status;
}

int control(const Arguments& arguments) {
    const Action& action = find_action(arguments.get("ACTION").value_or(""));
    const Value request = request_of(action, arguments);
    std::vector<ListedNode> members;
    std::string labels;
    for (const NodeAddress& address : find_nodes(arguments)) {
        members.push_back({address});
        labels += (labels.empty() ? "" : ", ") + monitoring::printable(address.label);
    }
    if (members.size() > 1 && !names_nodes(arguments) && action.name != "status") {
        throw UsageError("weir ctl: say which node, with --node. These are running: " + labels);
    }
    if (members.size() == 1 || action.order == Action::Order::any) {
        ask_nodes(members, request);
    } else if (action.order == Action::Order::sinks_first) {
        start_in_order(members, request);
    } else if (action.order == Action::Order::sinks_last) {
        stop_in_order(members);
    } else {
        reload_together(members);
    }
    return show_all(members, action, arguments);
}

}  // namespace

Command ctl_command() {
    std::vector<Parameter> parameters = {
        {.names = "ACTION",
         .help = "status, start, stop, wait, pause, resume, reload or trigger",
         .required = true,
         .choices = "status start stop wait pause resume reload trigger"},
        {"DEVICE", "For trigger: the device; by default each one of the node"}};
    std::ranges::move(node_parameters(), std::back_inserter(parameters));
    parameters.insert(
        parameters.end(),
        {{"--run", "For start: the run's number; by default the next that is free on all nodes", "N"},
         {"--frames", "For start: stop after this many frames from each readout", "N"},
         {"--duration", "For start: stop after this time", "TIME"},
         {"--comment", "For start: text to store with the run", "TEXT"},
         repeated("--tag", "For start: a label to store; may be repeated", "TAG"),
         {"--json", "Print JSON: for several nodes or --nodes, a list"}});
    return {.name = "ctl",
            .summary = "Start, stop or ask running nodes",
            .parameters = std::move(parameters),
            .run = control,
            .footer =
                "Examples:\n"
                "  weir ctl start --node lab1 --comment 'cosmics, 1.2 kV' --tag cosmics\n"
                "  weir ctl stop --nodes hall-a.yaml\n"
                "  weir ctl trigger window --node lab1"};
}

}  // namespace weir::cli
