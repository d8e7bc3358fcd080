#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <future>
#include <utility>

#include "core/error.h"
#include "core/options.h"
#include "core/text.h"
#include "core/units.h"
#include "monitoring/table.h"
#include "node/control/node_address.h"

namespace weir {
namespace {

void print_line(const std::string& text) {
    fmt::print("{}\n", printable(text));
}

void show_state(const Value& report) {
    const std::string node = report["node"].as_text();
    const std::string state = report["state"].as_text();
    print_line(state != "idle" ? fmt::format("{}: run {} is {}", node, report["run"].as_text(), state)
               : report["started"].is_null()
                   ? node + ": idle, with no run yet"
                   : fmt::format("{}: idle after run {}", node, report["run"].as_text()));
}

void show_failures(const Value& report) {
    for (const Value& failure : report["failures"].items()) {
        print_line("  failed: " + failure.as_text());
    }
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
    show_failures(report);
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
    print_line(fmt::format("{}: run {} has ended with {} frames; the ledger {}", report["node"].as_text(),
                           report["run"].as_text(), count_text(frames),
                           report["balanced"].as_flag() ? "balances" : "does not balance"));
    show_failures(report);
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
    enum class Order { any, sinks_first, sinks_last };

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
    Action{"pause", Action::Order::any, show_state},
    Action{"resume", Action::Order::any, show_state},
    Action{"reload", Action::Order::any, show_reloaded},
    Action{"trigger", Action::Order::any, show_triggered},
};

const Action& find_action(const std::string& name) {
    std::vector<std::string_view> names;
    for (const Action& action : actions) {
        if (action.name == name) {
            return action;
        }
        names.push_back(action.name);
    }
    throw UsageError(fmt::format("weir ctl: unknown action {}{}", in_quotes(name), suggestion(name, names)));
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

/// One node of a list, and its last answer.
struct Member {
    NodeAddress address;
    std::uint64_t rank = 0;
    Value result;
    /// The exit status that its answer calls for.
    int status = 0;
    std::string error;
};

constexpr std::uint64_t every_rank = UINT64_MAX;

/// Asks all of that rank at once, but for those that have failed. Returns whether none fails.
bool ask_all(std::vector<Member>& members, const Value& request, std::uint64_t rank = every_rank) {
    std::vector<std::future<void>> calls;
    for (Member& member : members) {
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
    return std::ranges::all_of(members, [](const Member& member) { return member.status == 0; });
}

/// Sets each one's rank, and returns a run number that is free on all.
std::uint64_t survey(std::vector<Member>& members, bool must_be_idle) {
    ask_all(members, request_to("describe"));
    std::uint64_t next = 1;
    for (Member& member : members) {
        const Value about = std::exchange(member.result, {});
        if (about.is_null()) {
            continue;
        }
        member.rank = about["rank"].as_count();
        next = std::max(next, about["next_run"].as_count());
        if (must_be_idle && about["state"].as_text() != "idle") {
            member.status = 1;
            member.error = "the node is " + about["state"].as_text();
        }
    }
    return next;
}

void stop_in_order(std::vector<Member>& members) {
    for (const std::uint64_t rank : {2, 1, 0}) {
        ask_all(members, request_to("stop"), rank);
    }
}

/// All start, with one number, or none stays running.
void start_in_order(std::vector<Member>& members, Value request) {
    const std::uint64_t next = survey(members, true);
    if (!request.has("run")) {
        request.set("run", next);
    }
    bool well = std::ranges::all_of(members, [](const Member& member) { return member.status == 0; });
    for (const std::uint64_t rank : {0, 1, 2}) {
        // A receiver that stopped at the count of one readout would leave the others' frames behind.
        Value own = request;
        if (std::ranges::any_of(members, [rank](const Member& other) { return other.rank > rank; })) {
            own.erase("frames");
            own.erase("duration");
        }
        well = well && ask_all(members, own, rank);
    }
    if (well) {
        return;
    }
    std::vector<Member> started;
    for (Member& member : members) {
        if (!std::exchange(member.result, {}).is_null()) {
            started.push_back(member);
        }
        member.error = member.status != 0 ? member.error : "it takes no run, since another node cannot";
        member.status = std::max(member.status, 1);
    }
    stop_in_order(started);
}

int show_all(const std::vector<Member>& members, const Action& action, bool json) {
    int status = 0;
    Value results = Value::list();
    for (const Member& member : members) {
        const bool run_failed = action.show == show_end && !member.result["failures"].items().empty();
        status = std::max({status, member.status, run_failed ? 1 : 0});
        results.push(member.result);
        if (member.status != 0) {
            std::fflush(stdout);
            fmt::print(stderr, "{}{}\n", members.size() == 1 ? "" : printable(member.address.label) + ": ",
                       member.error);
        } else if (!json) {
            action.show(member.result);
        }
    }
    if (json && (members.size() != 1 || members.front().status == 0)) {
        fmt::print("{}\n", to_json(members.size() == 1 ? members.front().result : results, 2));
    }
    return status;
}

int control(const Arguments& arguments) {
    const Action& action = find_action(arguments.get("ACTION").value_or(""));
    const Value request = request_of(action, arguments);
    std::vector<Member> members;
    std::string labels;
    for (const NodeAddress& address : find_nodes(arguments)) {
        members.push_back({address});
        labels += (labels.empty() ? "" : ", ") + printable(address.label);
    }
    if (members.size() > 1 && !names_nodes(arguments) && action.name != "status") {
        throw UsageError("weir ctl: say which node, with --node. These are running: " + labels);
    }
    if (members.size() == 1 || action.order == Action::Order::any) {
        ask_all(members, request);
    } else if (action.order == Action::Order::sinks_first) {
        start_in_order(members, request);
    } else {
        survey(members, false);
        stop_in_order(members);
    }
    return show_all(members, action, arguments.has("--json"));
}

}  // namespace

Command ctl_command() {
    std::vector<Parameter> parameters = {
        {.names = "ACTION",
         .help = "status, start, stop, wait, pause, resume, reload or trigger",
         .required = true},
        {"DEVICE", "For trigger: the device; by default each one of the node"}};
    std::ranges::move(node_parameters(), std::back_inserter(parameters));
    parameters.insert(
        parameters.end(),
        {{"--run", "For start: the run's number; by default the next that is free on all nodes", "N"},
         {"--frames", "For start: stop after this many frames from each readout", "N"},
         {"--duration", "For start: stop after this time", "TIME"},
         {"--comment", "For start: text to store with the run", "TEXT"},
         {.names = "--tag",
          .help = "For start: a label to store; may be repeated",
          .value = "TAG",
          .repeats = true},
         {"--json", "Print JSON: for several nodes, a list"}});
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

}  // namespace weir
