#include <fmt/format.h>

#include <algorithm>

#include "cli/cli.h"
#include "cli/command.h"
#include "core/error.h"
#include "core/options/options.h"
#include "core/shell.h"
#include "core/text.h"
#include "format/format.h"

namespace weir::cli {
namespace {

/// What a shell offers as a parameter's value.
struct Offer {
    /// With a space between them.
    std::string words;
    bool files = false;
    bool directories = false;
};

Offer offer_for(const Parameter& parameter) {
    const std::string_view value = parameter.is_positional() ? parameter.names : parameter.value;
    if (value == "FORMAT") {
        return {.words = fmt::format("{}", fmt::join(format::preset_names(), " ")), .files = true};
    }
    const auto is_named = [value](std::string_view name) { return value.ends_with(name); };
    return {
        .words = parameter.choices,
        .files = std::ranges::any_of(std::array{"FILE", "PATH", "LIBRARY", "RECORDING", "SOURCE"}, is_named),
        .directories = value == "DIR"};
}

/// `text` with a backslash before each of `special`.
std::string escaped(std::string_view text, std::string_view special) {
    std::string result;
    for (const char c : text) {
        result += special.find(c) == std::string_view::npos ? std::string{c} : std::string{'\\', c};
    }
    return result;
}

constexpr std::string_view bash_function = R"(
_weir() {
    local -a words=()
    local i word
    # Bash splits words at = and :, and weir does not.
    for ((i = 1; i <= COMP_CWORD; i++)); do
        word=${COMP_WORDS[i]}
        if ((i > 1)) && [[ $word == [=:] || ${COMP_WORDS[i - 1]} == [=:] ]]; then
            words[-1]+=$word
        else
            words+=("$word")
        fi
    done

    local command=${words[0]} last=${words[-1]} flag='' position=0 offer='' fallback=''
    for ((i = 1; i < ${#words[@]} - 1; i++)); do
        if [[ -n $flag ]]; then
            flag=''
        elif [[ ${words[i]} != -* ]]; then
            position=$((position + 1))
        elif _weir_offer "$command ${words[i]}"; then
            flag=${words[i]}
        fi
    done

    offer='' fallback=''
    if ((${#words[@]} == 1)) || [[ $command == help ]]; then
        _weir_offer commands
    elif [[ -n $flag ]]; then
        _weir_offer "$command $flag"
    elif [[ $last == --*=* ]]; then
        _weir_offer "$command ${last%%=*}"
    elif [[ $last == -* ]] || ! _weir_offer "$command #$position"; then
        _weir_offer "$command flags"
    fi
    mapfile -t COMPREPLY < <(compgen -W "$offer" -- "$2")
    if [[ -n $fallback ]]; then
        compopt -o "$fallback"
    fi
}

complete -F _weir weir
)";

void print_bash_case(std::string_view pattern, const Offer& offer) {
    const char* fallback = offer.files ? " fallback=default" : offer.directories ? " fallback=dirnames" : "";
    fmt::print("        {}) offer='{}'{} ;;\n", pattern, offer.words, fallback);
}

void print_bash(const std::vector<Command>& commands) {
    fmt::print(
        "# Completion of weir for bash, from `weir completion bash`.\n\n_weir_offer() {{\n    case $1 in\n");
    std::string names;
    for (const Command& command : commands) {
        names += fmt::format("{} ", command.name);
        std::string flags;
        std::size_t position = 0;
        for (const Parameter& parameter : command.parameters) {
            if (parameter.is_positional()) {
                print_bash_case(parameter.repeats ? fmt::format("'{} #'*", command.name)
                                                  : fmt::format("'{} #{}'", command.name, position++),
                                offer_for(parameter));
                continue;
            }
            for (const std::string_view name : split(parameter.names, ',')) {
                flags += fmt::format("{} ", name);
                if (!parameter.value.empty()) {
                    print_bash_case(fmt::format("'{} {}'", command.name, name), offer_for(parameter));
                }
            }
        }
        print_bash_case(fmt::format("'{} flags'", command.name), {flags + "--help"});
    }
    print_bash_case("commands", {names + "--help --version"});
    fmt::print("        *) return 1 ;;\n    esac\n}}\n{}", bash_function);
}

std::string zsh_action(const Offer& offer) {
    if (offer.files) {
        return offer.words.empty() ? "_files" : fmt::format("{{compadd {} || _files}}", offer.words);
    }
    return offer.directories ? "_files -/" : offer.words.empty() ? " " : fmt::format("({})", offer.words);
}

void print_zsh_parameter(const Parameter& parameter) {
    const auto print = [](const std::string& spec) {
        fmt::print(" \\\n                {}", shell_word(spec));
    };
    const std::string action = zsh_action(offer_for(parameter));
    const char* repeats = parameter.repeats ? "*" : "";
    if (parameter.is_positional()) {
        print(fmt::format("{}:{}:{}", repeats, parameter.names, action));
        return;
    }
    for (const std::string_view name : split(parameter.names, ',')) {
        const std::string help = escaped(parameter.help, "\\[]:");
        if (parameter.value.empty()) {
            print(fmt::format("{}{}[{}]", repeats, name, help));
        } else {
            print(fmt::format("{}{}{}[{}]:{}:{}", repeats, name, name.starts_with("--") ? "=" : "+", help,
                              escaped(parameter.value, ":"), action));
        }
    }
}

void print_zsh(const std::vector<Command>& commands) {
    fmt::print("#compdef weir\n# Completion of weir for zsh, from `weir completion zsh`.\n\n");
    fmt::print("_weir() {{\n    local -a subcommands=(\n");
    for (const Command& command : commands) {
        fmt::print("        {}\n", shell_word(fmt::format("{}:{}", command.name, command.summary)));
    }
    fmt::print("{}", R"(    )
    if ((CURRENT == 2)) || [[ $words[2] == help ]]; then
        _describe command subcommands || compadd -- --help --version
        return
    fi
    shift words
    ((CURRENT--))
    case $words[1] in
)");
    for (const Command& command : commands) {
        fmt::print("        {})\n            _arguments '--help[Print its help]'", command.name);
        std::ranges::for_each(command.parameters, print_zsh_parameter);
        fmt::print(" ;;\n");
    }
    fmt::print("{}", R"(    esac
}

# Loaded from $fpath, this file is the function's first call. Otherwise it was sourced.
if [[ $funcstack[1] == _weir ]]; then
    _weir "$@"
else
    compdef _weir weir
fi
)");
}

std::string fish_word(std::string_view text) {
    return fmt::format("'{}'", escaped(text, "\\'"));
}

void print_fish_parameter(const Command& command, const Parameter& parameter) {
    const Offer offer = offer_for(parameter);
    std::string line;
    if (!parameter.is_positional()) {
        for (const std::string_view name : split(parameter.names, ',')) {
            line += name.starts_with("--") ? fmt::format(" -l {}", name.substr(2))
                                           : fmt::format(" -s {}", name.substr(1));
        }
        line += fmt::format(" -d {}", fish_word(parameter.help));
        line += parameter.value.empty() ? "" : offer.files ? " -r" : " -x";
    }
    line += offer.files ? " -F" : "";
    if (offer.directories || !offer.words.empty()) {
        line += " -a " + fish_word(offer.directories ? "(__fish_complete_directories)" : offer.words);
    }
    if (!line.empty()) {
        fmt::print("complete -c weir -n '__weir_in {}'{}\n", command.name, line);
    }
}

void print_fish(const std::vector<Command>& commands) {
    fmt::print("{}", R"(# Completion of weir for fish, from `weir completion fish`.

function __weir_in
    set -l words (commandline -opc)
    test "$words[2]" = "$argv[1]"
end

complete -c weir -f -s h -l help -d 'Print the help'
complete -c weir -f
complete -c weir -n __weir_in -l version -d 'Print the version'
)");
    for (const Command& command : commands) {
        fmt::print("complete -c weir -n '__weir_in; or __weir_in help' -a {} -d {}\n", command.name,
                   fish_word(command.summary));
        for (const Parameter& parameter : command.parameters) {
            print_fish_parameter(command, parameter);
        }
    }
}

int print_completion(const Arguments& arguments) {
    std::vector<Command> commands = weir_program().commands;
    std::erase_if(commands, [](const Command& command) { return command.summary.empty(); });
    const std::string shell = arguments.get("SHELL").value_or("");
    if (shell == "bash") {
        print_bash(commands);
    } else if (shell == "zsh") {
        print_zsh(commands);
    } else if (shell == "fish") {
        print_fish(commands);
    } else {
        constexpr std::string_view shells[] = {"bash", "zsh", "fish"};
        throw UsageError(
            fmt::format("weir completion: unknown shell {}{}", in_quotes(shell), suggestion(shell, shells)));
    }
    return 0;
}

}  // namespace

Command completion_command() {
    return {.name = "completion",
            .summary = "Print the script with which a shell completes weir's commands and options",
            .parameters = {{.names = "SHELL",
                            .help = "bash, zsh or fish",
                            .required = true,
                            .choices = "bash zsh fish"}},
            .run = print_completion,
            .footer =
                "Examples:\n"
                "  source <(weir completion bash)\n"
                "  weir completion fish > ~/.config/fish/completions/weir.fish"};
}

}  // namespace weir::cli
