#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "cli/flags.h"
#include "core/error.h"
#include "core/options/make_value.h"
#include "core/options/yaml.h"
#include "core/shell.h"
#include "core/text.h"
#include "devices/device_types.h"
#include "format/presets.h"
#include "node/config/node_config.h"
#include "readout/driver_description.h"

namespace weir::cli {
namespace {

constexpr std::string_view driver_indent = "      ";

/// What `weir init` was asked for.
struct StartingChoice {
    const readout::DriverType& driver;
    const readout::DriverDescription& description;
    /// A preset.
    std::string format;
    /// The absolute path in the driver's starting flag, or empty.
    std::string path;

    /// The key of the driver that its starting flag sets.
    std::string_view path_key() const { return description.starting_flag.name.substr(2); }
    /// Whether the driver will generate frames of its own format, and so cannot give the one that was chosen.
    bool generates_other_format() const {
        const std::string_view own = description.generated_format;
        return !own.empty() && path.empty() && format != own && format != "raw";
    }
};

std::string comment(std::string_view indent, std::string_view text) {
    constexpr std::size_t width = 100;
    std::string lines;
    std::string line = fmt::format("{}#", indent);
    for (const std::string_view word : split(text, ' ')) {
        if (line.size() + 1 + word.size() > width) {
            lines += std::exchange(line, fmt::format("{}#", indent)) + "\n";
        }
        line += fmt::format(" {}", word);
    }
    return lines + line + "\n";
}

std::string described(const Option& option) {
    std::string help(option.help);
    for (const std::string_view& choice : option.choices) {
        help += fmt::format("{}{}", &choice == option.choices.data() ? " Choices: " : ", ", choice);
    }
    return comment(driver_indent, help);
}

/// The keys that are set, and then all the others as comments.
std::string driver_keys(const StartingChoice& choice) {
    const std::vector<readout::StartingKey> settings =
        choice.path.empty() ? choice.description.starting_keys
                            : std::vector<readout::StartingKey>{{choice.path_key(), to_json(choice.path)}};
    std::string set;
    std::string others;
    for (const Option& option : choice.driver.schema) {
        if (const auto found = std::ranges::find(settings, option.name, &readout::StartingKey::name);
            found != settings.end()) {
            set += fmt::format("{}{}{}: {}\n", described(option), driver_indent, option.name, found->value);
        } else {
            others += fmt::format("\n{}{}#{}:{}{}\n", described(option), driver_indent, option.name,
                                  option.fallback.empty() ? "" : " ", option.fallback);
        }
    }
    return set + others;
}

std::string format_key(const StartingChoice& choice, bool is_stream) {
    const std::string& name = choice.format;
    if (choice.generates_other_format()) {
        const std::string_view own = choice.description.generated_format;
        return comment(
                   "    ",
                   fmt::format("The generator makes only `{1}` frames. For {0} frames, put `{2}` with "
                               "a file of them in place of `{3}`, and write `format: {0}` here.",
                               name, own, choice.path_key(), choice.description.starting_keys.front().name)) +
               fmt::format("    format: {}\n", own);
    }
    if (name == "sls") {
        return "    # Set `length` to your detector's image size plus 112.\n"
               "    format: {preset: sls, length: 524400}\n";
    }
    if (is_stream && format::Format::parse(name).length() == format::Format::Length::datagram) {
        return fmt::format(
            "    # A byte stream has no datagrams to end these frames: set `length` to that of yours.\n"
            "    format: {{preset: {}, length: 8968}}\n",
            name);
    }
    return fmt::format(
        "    # Where frames end, and how losses are counted: a preset or a description.\n"
        "    format: {}\n",
        name);
}

constexpr std::string_view layout = R"(# A weir node that records one board. `weir keys` lists every key.
#
#   weir list           shows the boards of this host
#   weir check FILE     validates this file
#   weir doctor FILE    checks the host against it
#   weir run FILE       runs it, until the board ends or Ctrl-C

# The node's name in file names, reports and metrics. By default, this file's.
#name: lab1

devices:
  board:
    type: readout
    driver:
{summary}      type: {driver}
{keys}
{format}    # The memory that holds frames while the disk is busy.
    #pool: {{size: 256 MiB}}

  disk:
    type: recorder
    # Each run gets a folder in here. A relative path starts at this file's folder.
    directory: data
    # When to start a new file.
    #rotate: {{size: 2 GiB, age: 10 min}}

links:
  - {{from: board, to: disk}}

# When a run ends by itself.
#stop_after: {{duration: 10 min}}

# The counts that make a run fail. `missing` is for gaps in the board's own counter.
#fail_on: [dropped, dead_lettered, missing]

# Where the status and the metrics are served.
#monitoring: {{listen: "127.0.0.1:9410"}}
)";

std::string file_with(const StartingChoice& choice, const std::string& format) {
    return fmt::format(layout, fmt::arg("summary", comment(driver_indent, choice.driver.summary)),
                       fmt::arg("driver", choice.driver.name), fmt::arg("keys", driver_keys(choice)),
                       fmt::arg("format", format));
}

node::NodeConfig validate(const std::string& text) {
    return node::read_config(parse_yaml(text, "the starting file"), "");
}

/// A commented file with one readout and one recorder, which has been validated. Throws UsageError.
std::string starting_file(const StartingChoice& choice) {
    // With a plugin or a replay, only the driver can tell what it gives.
    const node::NodeConfig unframed = validate(file_with(choice, "    format: raw\n"));
    std::string text =
        file_with(choice, format_key(choice, unframed.devices.front().readout->needs.gives_stream));
    validate(text);
    return text;
}

const readout::DriverType& chosen_driver(const Arguments& arguments) {
    const std::string usual(devices::all_driver_types().front()->name);
    Value given;
    given.set("type", flag_value("--driver", arguments.get("--driver").value_or(usual)));
    return find_type(given, devices::all_driver_types(), "driver");
}

/// The absolute path in the driver's starting flag, or empty. Refuses the flags of other drivers.
std::string chosen_path(const Arguments& arguments, const readout::DriverType& driver) {
    const std::string_view own = description_of(driver).starting_flag.name;
    for (const readout::DriverType* other : devices::all_driver_types()) {
        if (const std::string_view flag = description_of(*other).starting_flag.name;
            flag != own && arguments.has(flag)) {
            throw UsageError(fmt::format("weir init: {} goes with --driver {}", flag, other->name));
        }
    }
    const std::optional<std::string> path = arguments.get(own);
    return path ? absolute_path(*path, "") : "";
}

int init(const Arguments& arguments) {
    const readout::DriverType& driver = chosen_driver(arguments);
    const readout::DriverDescription& description = description_of(driver);
    const readout::StartingFlag& flag = description.starting_flag;
    const std::string generated(description.generated_format);
    const StartingChoice choice{
        .driver = driver,
        .description = description,
        .format = arguments.get("--format").value_or(generated.empty() ? "raw" : generated),
        .path = chosen_path(arguments, driver)};
    format::preset_description(flag_value("--format", choice.format));
    if (choice.path.empty() && !flag.required_as.empty()) {
        throw UsageError(
            fmt::format("weir init: --driver {} needs {}, {}", driver.name, flag.name, flag.required_as));
    }
    if (!choice.path.empty() && !generated.empty() && !arguments.has("--format")) {
        throw UsageError(fmt::format("weir init: {} needs --format, the preset of its frames", flag.name));
    }
    const std::string text = starting_file(choice);
    if (const std::string path = arguments.get("--output").value_or("-"); path == "-") {
        fmt::print("{}", text);
    } else {
        write_new_file(path, text, 0666);
        fmt::print(stderr, "Wrote {}. {}: weir {} {}\n", path,
                   driver.simulated ? "Next" : "Put in your board's values, then",
                   driver.simulated ? "run" : "doctor", shell_word(path));
    }
    if (choice.generates_other_format()) {
        fmt::print(stderr, "It generates {} frames. For {} frames, give {} a file of them.\n", generated,
                   choice.format, flag.name);
    }
    return 0;
}

}  // namespace

Command init_command() {
    const std::vector<std::string_view> names =
        names_of(devices::all_driver_types(), &readout::DriverType::name);
    static const std::string drivers =
        fmt::format("{}; by default {}", fmt::join(names, ", "), names.front());
    static const std::string presets = fmt::format("A preset: {}", fmt::join(format::preset_names(), ", "));
    std::vector<Parameter> parameters = {{"--driver", drivers, "NAME"}, {"--format", presets, "FORMAT"}};
    parameters.front().choices = fmt::format("{}", fmt::join(names, " "));
    for (const readout::DriverType* type : devices::all_driver_types()) {
        const readout::StartingFlag& flag = description_of(*type).starting_flag;
        if (!flag.name.empty() && std::ranges::count(parameters, flag.name, &Parameter::names) == 0) {
            parameters.push_back({flag.name, flag.help, flag.value});
        }
    }
    parameters.push_back({"-o,--output", "A new file to write, in place of standard output", "FILE"});
    return {.name = "init",
            .summary = "Write a commented starting file for a driver and a format",
            .parameters = std::move(parameters),
            .run = init,
            .footer =
                "Examples:\n"
                "  weir init -o first.yaml\n"
                "  weir init --driver udp --format srs -o lab1.yaml"};
}

}  // namespace weir::cli
