#include <fmt/core.h>

#include <algorithm>

#include "cli/command.h"
#include "cli/doctor/checks.h"
#include "cli/flags.h"
#include "core/options/make_value.h"
#include "core/shell.h"
#include "monitoring/summary.h"

namespace weir::cli {
namespace {

using doctor::Finding;
using doctor::Findings;
using doctor::Level;
using drivers::text_or_null;

std::string_view level_name(Level level) {
    return level == Level::ok ? "ok" : level == Level::warning ? "warning" : "problem";
}

std::size_t count_of(const Findings& findings, Level level) {
    return static_cast<std::size_t>(std::ranges::count(findings, level, &Finding::level));
}

std::string run_command_of(const Arguments& arguments) {
    const std::string file = arguments.get("FILE").value_or("");
    std::string command = "weir run " + shell_word(file.starts_with('-') ? "./" + file : file);
    for (const Parameter& parameter : config_parameters()) {
        for (const std::string& value : arguments.all(parameter.names)) {
            if (!parameter.is_positional()) {
                command += fmt::format(" {}{}", parameter.names,
                                       parameter.value.empty() ? "" : " " + shell_word(value));
            }
        }
    }
    return command;
}

std::optional<double> rate_of(const Arguments& arguments) {
    const std::optional<std::string> text = arguments.get("--rate");
    if (!text) {
        return std::nullopt;
    }
    const Value given = flag_value("--rate", *text);
    const Rate rate = given.as_rate();
    if (rate.of != Rate::Of::bytes) {
        given.fail("expected a byte rate such as 800 MB/s or 10 Gbit/s, but found " + given.describe());
    }
    return rate.per_second;
}

void print_json(const node::NodeConfig& config, const Findings& findings) {
    Value result;
    result.set("node", config.name);
    result.set("problems", count_of(findings, Level::problem));
    result.set("warnings", count_of(findings, Level::warning));
    Value& list = result.set("findings", Value::list());
    for (const Finding& finding : findings) {
        Value& entry = list.push(Value::map());
        entry.set("level", level_name(finding.level));
        entry.set("check", finding.check);
        entry.set("device", text_or_null(finding.device));
        entry.set("text", finding.text);
        entry.set("fix", text_or_null(finding.fix));
        entry.set("look", text_or_null(finding.look));
    }
    fmt::print("{}\n", to_json(result, 2));
}

void print_text(const node::NodeConfig& config, Findings findings) {
    // The worst come last, where they stay on the screen.
    std::ranges::stable_sort(findings, {}, &Finding::level);
    for (const Finding& finding : findings) {
        fmt::print("{:<9}{:<15}{}{}{}\n", level_name(finding.level), finding.check, finding.device,
                   finding.device.empty() ? "" : ": ", monitoring::printable(finding.text));
        if (!finding.fix.empty()) {
            fmt::print("{:9}{:<15}{}\n", "", "  to mend:", monitoring::printable(finding.fix));
        }
        if (!finding.look.empty()) {
            fmt::print("{:9}{:<15}{}\n", "", "  to see more:", monitoring::printable(finding.look));
        }
    }
    const auto counted = [&findings](Level level) {
        const std::size_t count = count_of(findings, level);
        return fmt::format("{} {}{}", count, level_name(level), count == 1 ? "" : "s");
    };
    fmt::print("\n{}: {}, {}\n", config.name, counted(Level::problem), counted(Level::warning));
}

int examine(const Arguments& arguments) {
    const std::optional<double> rate = rate_of(arguments);
    const node::NodeConfig config = load_config(arguments);
    const doctor::CheckContext context{config, run_command_of(arguments), rate, !arguments.has("--no-speed"),
                                       doctor::host_uses(config)};
    Findings findings;
    for (const auto check :
         {doctor::check_software, doctor::check_memory, doctor::check_boards, doctor::check_network,
          doctor::check_ports, doctor::check_numa, doctor::check_disks}) {
        check(context, findings);
    }
    if (arguments.has("--json")) {
        print_json(config, findings);
    } else {
        print_text(config, findings);
    }
    return count_of(findings, Level::problem) == 0 ? 0 : 1;
}

}  // namespace

Command doctor_command() {
    std::vector<Parameter> parameters = config_parameters();
    parameters.push_back({"--rate", "What each recorder must take, such as 800MB/s", "RATE"});
    parameters.push_back({"--no-speed", "Do not measure the disks, which writes up to 256 MiB to each"});
    parameters.push_back({"--json", "Print JSON"});
    return {
        .name = "doctor",
        .summary = "Check this host against a configuration, and print what mends each finding",
        .parameters = std::move(parameters),
        .run = examine,
        .footer =
            "Run it as the user who runs the node. It changes nothing. The status is 1 if something would\n"
            "stop a run or lose its data.\n\n"
            "Example:\n"
            "  weir doctor lab1.yaml --rate 800MB/s --duration 8h"};
}

}  // namespace weir::cli
