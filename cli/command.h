#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weir::cli {

/// One flag or positional argument of a command.
struct Parameter {
    /// "--report", "-o,--output", or "FILE" for a positional argument.
    std::string_view names;
    std::string_view help;
    /// What help shows for a flag's value, such as "FILE". Empty for a flag that takes none.
    std::string_view value;
    bool required = false;
    bool repeats = false;
    /// A flag that repeats also takes all the words up to the next flag.
    bool gathers = false;
    /// The values that shells complete, with a space between them.
    std::string choices;

    bool is_positional() const { return !names.starts_with('-'); }
    std::string_view last_name() const { return names.substr(names.rfind(',') + 1); }
};

/// A flag that may be given several times.
inline Parameter repeated(std::string_view names, std::string_view help, std::string_view value) {
    return {.names = names, .help = help, .value = value, .repeats = true};
}

/// What the user typed. A parameter goes by the last of its names: "--output", "FILE".
class Arguments {
public:
    void add(std::string_view name, std::string value);

    bool has(std::string_view name) const;
    std::optional<std::string> get(std::string_view name) const;
    std::vector<std::string> all(std::string_view name) const;

private:
    std::vector<std::pair<std::string, std::string>> given_;
};

/// A subcommand of `weir`. Each file in this folder defines one, and cli/cli.cpp lists them.
struct Command {
    std::string_view name;
    /// Empty hides the command from help.
    std::string_view summary;
    std::vector<Parameter> parameters;
    /// Returns the exit status. An Error that it throws is printed and gives 1; a UsageError gives 2.
    int (*run)(const Arguments& arguments) = nullptr;
    /// Examples for the end of its help.
    std::string_view footer;
};

Command run_command();
Command device_command();
Command check_command();
Command try_command();
Command keys_command();
Command formats_command();
Command inspect_command();
Command guess_command();
Command export_command();
Command emit_command();
Command keygen_command();
Command list_command();
Command reg_command();
Command tap_command();
Command channel_command();
Command ctl_command();
Command top_command();
Command watch_command();
Command init_command();
Command doctor_command();
Command schema_command();
Command completion_command();
Command man_command();
/// How the supervisor starts a device.
Command child_command();

}  // namespace weir::cli
