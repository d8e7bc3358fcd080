#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "cli/cli.h"
#include "core/text.h"
#include "core/version.h"

namespace weir::cli {
namespace {

/// One line that roff prints as it is, so that a command can be pasted from the page.
std::string roff(std::string_view text) {
    static const std::map<char, std::string> escapes = {{'\\', "\\e"},  {'-', "\\-"},   {'\'', "\\(aq"},
                                                        {'"', "\\(dq"}, {'`', "\\(ga"}, {'~', "\\(ti"},
                                                        {'^', "\\(ha"}};
    std::string line = text.starts_with('.') ? "\\&" : "";
    for (const char c : text) {
        line += escapes.contains(c) ? escapes.at(c) : std::string{c};
    }
    return line;
}

std::string term(const Parameter& parameter) {
    if (parameter.is_positional()) {
        return fmt::format("\\fI{}\\fR{}", roff(parameter.names), parameter.repeats ? "..." : "");
    }
    std::string text;
    for (const std::string_view name : split(parameter.names, ',')) {
        text += fmt::format("{}\\fB{}\\fR", text.empty() ? "" : ", ", roff(name));
    }
    return parameter.value.empty() ? text : fmt::format("{} \\fI{}\\fR", text, roff(parameter.value));
}

void print_usage(const Command& command) {
    fmt::print("\\fBweir {}\\fR", roff(command.name));
    bool has_options = false;
    for (const Parameter& parameter : command.parameters) {
        if (parameter.required) {
            Parameter shown = parameter;
            shown.names = parameter.last_name();
            fmt::print(" {}", term(shown));
        } else if (parameter.is_positional()) {
            fmt::print(" [{}]", term(parameter));
        } else {
            has_options = true;
        }
    }
    fmt::print("{}\n", has_options ? " [\\fIOPTIONS\\fR]" : "");
}

/// Indented lines are examples, which keep their line ends. The others are prose.
void print_footer(std::string_view footer) {
    bool in_example = false;
    fmt::print(".PP\n");
    while (!footer.empty()) {
        const std::string_view line = footer.substr(0, footer.find('\n'));
        footer.remove_prefix(std::min(line.size() + 1, footer.size()));
        if (line.starts_with(' ') != in_example) {
            in_example = !in_example;
            fmt::print("{}\n", in_example ? ".EX" : ".EE");
        }
        fmt::print("{}\n", line.empty() ? ".PP" : roff(line));
    }
    if (in_example) {
        fmt::print(".EE\n");
    }
}

void print_command(const Command& command) {
    fmt::print(".SS {}\n", roff(command.name));
    print_usage(command);
    fmt::print(".PP\n{}.\n", roff(command.summary));
    for (const Parameter& parameter : command.parameters) {
        fmt::print(".TP\n{}\n{}\n", term(parameter), roff(parameter.help));
    }
    if (!command.footer.empty()) {
        print_footer(command.footer);
    }
}

// The page has no date, so that a package builds the same twice.
constexpr std::string_view opening = R"(.TH WEIR 1 "" "weir {}" "User Commands"
.nh
.ad l
.SH NAME
weir \- readout gateway for detector and DAQ boards
.SH SYNOPSIS
\fBweir\fR \fICOMMAND\fR [\fIOPTIONS\fR]
.SH DESCRIPTION
{}
One YAML file describes a node: its devices, each of which is a process, and the links between them.
\fBweir keys\fR lists the keys of that file.
.PP
Results go to standard output, and logs to standard error.
Sizes, times and rates take units, as in 64MiB, 250ms and 10kHz.
.SH OPTIONS
.TP
\fB\-h\fR, \fB\-\-help\fR
Print the commands, or after a command, its options
.TP
\fB\-V\fR, \fB\-\-version\fR
Print the version
.SH COMMANDS
)";

constexpr std::string_view closing = R"(.SH EXIT STATUS
.TP
.B 0
Done.
.TP
.B 1
It failed, a count in \fBfail_on\fR is above zero, the ledger does not balance, or a recording is damaged.
.TP
.B 2
Bad usage or configuration.
)";

int print_page(const Arguments& /*arguments*/) {
    const Program program = weir_program();
    fmt::print(opening, version(), roff(program.summary));
    for (const Command& command : program.commands) {
        if (!command.summary.empty()) {
            print_command(command);
        }
    }
    fmt::print("{}", closing);
    return 0;
}

}  // namespace

Command man_command() {
    return {.name = "man",
            .summary = "Print the man page, as roff",
            .run = print_page,
            .footer = "Example:\n  weir man | man -l -"};
}

}  // namespace weir::cli
