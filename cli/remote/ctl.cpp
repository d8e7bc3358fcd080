#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "cli/remote/node_list.h"
#include "cli/remote/top_table.h"
#include "core/error.h"
#include "core/options/options.h"
#include "core/options/units.h"
#include "core/text.h"
#include "monitoring/table.h"

namespace weir::cli {
namespace {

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
        ask_all(members, request);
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
         {.names = "--tag",
          .help = "For start: a label to store; may be repeated",
          .value = "TAG",
          .repeats = true},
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
