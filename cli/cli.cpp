#include "cli/cli.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <csignal>
#include <cstdio>

#include "cli/command.h"
#include "core/error.h"
#include "core/options/options.h"
#include "core/version.h"

namespace weir::cli {
namespace {

constexpr int status_failed = 1;
constexpr int status_usage = 2;

/// In the order of `weir --help`.
std::vector<Command> all_commands() {
    // clang-format off
    return {
        init_command(),
        run_command(),
        device_command(),
        check_command(),
        doctor_command(),
        try_command(),
        keys_command(),
        formats_command(),
        guess_command(),
        inspect_command(),
        export_command(),
        tap_command(),
        channel_command(),
        ctl_command(),
        top_command(),
        watch_command(),
        reg_command(),
        emit_command(),
        list_command(),
        keygen_command(),
        schema_command(),
        completion_command(),
        man_command(),
        child_command(),
    };
    // clang-format on
}

/// Makes a closed pipe or a file size limit fail the write, and not kill the process. A handler, unlike
/// SIG_IGN, is not passed on to the programs that we start.
void survive_failed_writes() {
    struct sigaction action {};
    action.sa_handler = [](int) {};
    action.sa_flags = SA_RESTART;
    ::sigaction(SIGPIPE, &action, nullptr);
    ::sigaction(SIGXFSZ, &action, nullptr);
}

/// Otherwise a pool or a recording could get the number of a closed stream, and logs would land in it.
void occupy_standard_streams() {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
        if (::fcntl(fd, F_GETFD) < 0 && ::open("/dev/null", O_RDONLY) != fd) {
            throw_errno("cannot open /dev/null");
        }
    }
}

void finish_output() {
    if (std::fflush(stdout) != 0) {
        throw_errno("cannot write to standard output");
    }
    if (std::ferror(stdout) != 0) {
        throw Error("cannot write to standard output");
    }
}

int show(const std::string& text) {
    std::fputs(text.c_str(), stdout);
    return 0;
}

CLI::Option* declare(CLI::App& app, const Parameter& parameter) {
    const std::string names(parameter.names);
    const std::string help(parameter.help);
    if (!parameter.is_positional() && parameter.value.empty()) {
        return app.add_flag(names, help)->disable_flag_override();
    }
    CLI::Option* option = app.add_option(names, CLI::callback_t(), help);
    option->type_name(std::string(parameter.value))->required(parameter.required);
    option->multi_option_policy(parameter.repeats ? CLI::MultiOptionPolicy::TakeAll
                                                  : CLI::MultiOptionPolicy::Throw);
    if (parameter.repeats && (parameter.is_positional() || parameter.gathers)) {
        option->expected(1, -1)->allow_extra_args();
    }
    return option;
}

/// A mistyped flag comes first, since it also explains a required one that seems to be absent.
void refuse_extras(const CLI::App& app, const Command& command) {
    std::vector<std::string> extras = app.remaining();
    std::erase(extras, "--");
    for (const std::string& extra : extras) {
        if (extra.starts_with('-')) {
            std::vector<std::string_view> flags = {"--help"};
            for (const Parameter& parameter : command.parameters) {
                if (!parameter.is_positional()) {
                    flags.push_back(parameter.last_name());
                }
            }
            const std::string flag = extra.substr(0, extra.find('='));
            throw UsageError(
                fmt::format("{}: unknown option '{}'{}", app.get_name(), flag, suggestion(flag, flags)));
        }
    }
    if (!extras.empty()) {
        throw UsageError(
            fmt::format("{0}: unexpected argument '{1}' (see '{0} --help')", app.get_name(), extras.front()));
    }
}

int run(const Program& program, const Command& command, const std::vector<std::string>& words) {
    CLI::App app(std::string(command.summary), fmt::format("{} {}", program.name, command.name));
    app.allow_extras()->footer(std::string(command.footer));
    std::vector<const CLI::Option*> options;
    for (const Parameter& parameter : command.parameters) {
        options.push_back(declare(app, parameter));
    }

    try {
        app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
    } catch (const CLI::CallForHelp&) {
        return show(app.help());
    } catch (const CLI::ParseError& error) {
        refuse_extras(app, command);
        throw UsageError(fmt::format("{0}: {1} (see '{0} --help')", app.get_name(), error.what()));
    }
    refuse_extras(app, command);

    Arguments arguments;
    for (std::size_t i = 0; i < options.size(); ++i) {
        for (const std::string& value : options[i]->results()) {
            arguments.add(command.parameters[i].last_name(), value);
        }
    }
    return command.run(arguments);
}

std::string overview(const Program& program) {
    std::string text =
        fmt::format("{}\nUsage: {} COMMAND [OPTIONS]\n\nCommands:\n", program.summary, program.name);
    for (const Command& command : program.commands) {
        if (!command.summary.empty()) {
            text += fmt::format("  {:<12}{}\n", command.name, command.summary);
        }
    }
    return text +
           "\nOptions:\n"
           "  -h,--help   Print this help, or after a command, that command's\n"
           "  --version   Print the version\n"
           "\nExit status: 0 done, 1 failed, 2 bad usage or configuration.\n";
}

const Command& find_command(const Program& program, std::string_view name) {
    std::vector<std::string_view> names;
    for (const Command& command : program.commands) {
        if (command.name == name) {
            return command;
        }
        if (!command.summary.empty()) {
            names.push_back(command.name);
        }
    }
    const bool is_flag = name.starts_with('-');
    if (is_flag) {
        names = {"--help", "--version"};
    }
    throw UsageError(fmt::format("{}: unknown {} '{}'{}", program.name, is_flag ? "option" : "command", name,
                                 suggestion(name, names)));
}

int dispatch(const Program& program, const std::vector<std::string>& words) {
    if (words.empty()) {
        std::fputs(overview(program).c_str(), stderr);
        return status_usage;
    }
    const std::string& first = words.front();
    if (first == "--version" || first == "-V") {
        return show(fmt::format("{} {}\n", program.name, version()));
    }
    if (first == "--help" || first == "-h" || first == "help") {
        return words.size() == 1 ? show(overview(program))
                                 : run(program, find_command(program, words[1]), {"--help"});
    }
    return run(program, find_command(program, first), {words.begin() + 1, words.end()});
}

int complain(const std::exception& error, int status) {
    // What the command did print comes before the message, also where both go to one file.
    std::fflush(stdout);
    std::fprintf(stderr, "%s\n", error.what());
    return status;
}

}  // namespace

int run_cli(const Program& program, int argc, char** argv) {
    try {
        survive_failed_writes();
        occupy_standard_streams();
        const int status = dispatch(program, {argv + std::min(argc, 1), argv + argc});
        finish_output();
        return status;
    } catch (const UsageError& error) {
        return complain(error, status_usage);
    } catch (const std::exception& error) {
        return complain(error, status_failed);
    }
}

Program weir_program() {
    constexpr std::string_view summary =
        "weir moves frames from detector and DAQ boards through shared memory to disk.";
    return {"weir", summary, all_commands()};
}

int run_cli(int argc, char** argv) {
    return run_cli(weir_program(), argc, argv);
}

}  // namespace weir::cli
