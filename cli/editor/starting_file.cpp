#include "cli/editor/starting_file.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/options/yaml.h"
#include "core/text.h"
#include "node/config/node_config.h"

namespace weir::cli {
namespace {

constexpr std::string_view driver_indent = "      ";

/// A key of the driver with the value that the file starts with.
struct Setting {
    std::string_view driver;
    std::string_view key;
    std::string value;
};

std::vector<Setting> settings_of(const StartingChoice& choice) {
    std::vector<Setting> settings = {
        choice.replay.empty() ? Setting{"sim", "generate", "{frames: 10000, size: 1 KiB, sources: 2}"}
                              : Setting{"sim", "replay", to_json(choice.replay)},
        {"udp", "listen", "0.0.0.0:6006"},
        {"tcp", "connect", "192.168.10.16:24"},
        {"usb", "vendor", "0x0403"},
        {"usb", "product", "0x601f"},
        {"vfio", "address", "\"0000:03:00.0\""},
        {"dpdk", "nic", "\"0000:3b:00.0\""},
        {"dpdk", "udp_port", "6006"},
        {"dpdk", "mtu", "9000"},
        {"chardev", "path", "/dev/xdma0_c2h_0"},
        {"plugin", "library", to_json(choice.library)},
    };
    std::erase_if(settings, [&](const Setting& setting) { return setting.driver != choice.driver.name; });
    return settings;
}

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
    const std::vector<Setting> settings = settings_of(choice);
    std::string set;
    std::string others;
    for (const Option& option : choice.driver.schema) {
        if (const auto found = std::ranges::find(settings, option.name, &Setting::key);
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
    if (choice.format_waits()) {
        return comment("    ",
                       fmt::format("The generator makes only `sim` frames. For {0} frames, put `replay` with "
                                   "a file of them in place of `generate`, and write `format: {0}` here.",
                                   name)) +
               "    format: sim\n";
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

}  // namespace

std::string starting_file(const StartingChoice& choice) {
    // With a plugin or a replay, only the driver can tell what it gives.
    const node::NodeConfig unframed = validate(file_with(choice, "    format: raw\n"));
    std::string text =
        file_with(choice, format_key(choice, unframed.devices.front().readout->needs.gives_stream));
    validate(text);
    return text;
}

}  // namespace weir::cli
