#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/options.h"
#include "core/text.h"
#include "node/commands/command.h"
#include "node/control/control_socket.h"

namespace weir {
namespace {

/// Something to ask of a node. Supervisor::answer() is the other end.
struct Action {
    std::string_view name;
    bool takes_device;
    /// Prints the result for people.
    void (*show)(const Value& result);
};

void show_status(const Value& report) {
    fmt::print("{}: run {} is {}\n", report["node"].as_text(), report["run"].as_text(),
               report["state"].as_text());
    for (const Value::Entry& device : report["devices"].entries()) {
        const Value& entry = device.value;
        const std::string trouble = entry["trouble"].is_null() ? "" : entry["trouble"].as_text();
        fmt::print("  {:<16} {:<10} {:<10} {:>12} frames out{}{}\n", device.key, entry["type"].as_text(),
                   entry["state"].as_text(), entry["frames_out"].as_text(), trouble.empty() ? "" : ": ",
                   trouble);
    }
}

void show_triggered(const Value& result) {
    for (const Value& device : result["triggered"].items()) {
        fmt::print("triggered {}\n", device.as_text());
    }
}

constexpr std::array actions = {
    Action{"status", false, show_status},
    Action{"trigger", true, show_triggered},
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

int control(const Arguments& arguments) {
    const Action& action = find_action(arguments.get("ACTION").value_or(""));
    const std::optional<std::string> node = arguments.get("--node");
    const std::optional<std::string> socket = arguments.get("--socket");
    if (node.has_value() == socket.has_value()) {
        throw UsageError("weir ctl: say which node, with either --node NAME or --socket PATH");
    }
    Value request;
    request.set("action", action.name);
    if (const std::optional<std::string> device = arguments.get("DEVICE")) {
        if (!action.takes_device) {
            throw UsageError(fmt::format("weir ctl: '{}' takes no device", action.name));
        }
        request.set("device", *device);
    }
    // Root may ask anybody's node, if it says where that is.
    const Value result = ask_node(socket ? *socket : default_control_address(node.value_or("")), request,
                                  socket && ::geteuid() == 0);
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(result, 2));
    } else {
        action.show(result);
    }
    return 0;
}

}  // namespace

Command ctl_command() {
    return {.name = "ctl",
            .summary = "Ask a running node for its status, or send it a trigger",
            .parameters = {{.names = "ACTION", .help = "status or trigger", .required = true},
                           {"DEVICE", "The trigger device; by default each one of the node"},
                           {"--node", "The node's name", "NAME"},
                           {"--socket", "Its control.socket, if it has that key", "PATH"},
                           {"--json", "Print JSON"}},
            .run = control,
            .footer =
                "Examples:\n"
                "  weir ctl status --node lab1\n"
                "  weir ctl trigger window --node lab1"};
}

}  // namespace weir
