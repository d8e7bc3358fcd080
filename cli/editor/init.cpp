#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "cli/command.h"
#include "cli/editor/starting_file.h"
#include "cli/flags.h"
#include "core/error.h"
#include "core/fd.h"
#include "core/text.h"
#include "devices/device_types.h"
#include "format/presets.h"

namespace weir::cli {
namespace {

const readout::DriverType& chosen_driver(const Arguments& arguments) {
    Value given;
    given.set("type", flag_value("--driver", arguments.get("--driver").value_or("sim")));
    return find_type(given, devices::all_driver_types(), "driver");
}

/// The absolute path in a flag that only `owner` takes.
std::string path_in(const Arguments& arguments, std::string_view flag, const readout::DriverType& driver,
                    std::string_view owner) {
    const std::optional<std::string> path = arguments.get(flag);
    if (path && driver.name != owner) {
        throw UsageError(fmt::format("weir init: {} goes with --driver {}", flag, owner));
    }
    return path ? absolute_path(*path, "") : "";
}

void write_new_file(const std::string& path, std::string_view text) {
    const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file && errno == EEXIST) {
        throw Error(fmt::format("{} exists, and is left as it is: choose another name, or remove it", path));
    }
    if (!file) {
        throw_errno("cannot make " + path);
    }
    while (!text.empty()) {
        const ssize_t size = ::write(file.get(), text.data(), text.size());
        if (size < 0) {
            const int cause = errno;
            ::unlink(path.c_str());
            throw_errno("cannot write " + path, cause);
        }
        text.remove_prefix(static_cast<std::size_t>(size));
    }
}

int init(const Arguments& arguments) {
    const readout::DriverType& driver = chosen_driver(arguments);
    const StartingChoice choice{
        .driver = driver,
        .format = arguments.get("--format").value_or(driver.name == "sim" ? "sim" : "raw"),
        .replay = path_in(arguments, "--replay", driver, "sim"),
        .library = path_in(arguments, "--library", driver, "plugin")};
    format::preset_description(flag_value("--format", choice.format));
    if (driver.name == "plugin" && choice.library.empty()) {
        throw UsageError("weir init: --driver plugin needs --library, the plugin's shared library");
    }
    if (!choice.replay.empty() && !arguments.has("--format")) {
        throw UsageError("weir init: --replay needs --format, the preset of its frames");
    }
    const std::string text = starting_file(choice);
    if (const std::string path = arguments.get("--output").value_or("-"); path == "-") {
        fmt::print("{}", text);
    } else {
        write_new_file(path, text);
        fmt::print(stderr, "Wrote {}. {}: weir {} {}\n", path,
                   driver.name == "sim" ? "Next" : "Put in your board's values, then",
                   driver.name == "sim" ? "run" : "doctor", shell_word(path));
    }
    if (choice.format_waits()) {
        fmt::print(stderr, "It generates sim frames. For {} frames, give --replay a file of them.\n",
                   choice.format);
    }
    return 0;
}

std::string driver_list() {
    std::string text;
    for (const readout::DriverType* type : devices::all_driver_types()) {
        text += fmt::format("{}{}{}",
                            text.empty()                                 ? ""
                            : type == devices::all_driver_types().back() ? " or "
                                                                         : ", ",
                            type->name, type->name == "sim" ? " (the default)" : "");
    }
    return text;
}

}  // namespace

Command init_command() {
    static const std::string drivers = driver_list();
    static const std::string presets = fmt::format("A preset: {}", fmt::join(format::preset_names(), ", "));
    return {.name = "init",
            .summary = "Write a commented starting file for a driver and a format",
            .parameters = {{"--driver", drivers, "NAME"},
                           {"--format", presets, "FORMAT"},
                           {"--replay", "For sim: the capture, recording or raw stream to play", "PATH"},
                           {"--library", "For plugin: its shared library", "FILE"},
                           {"-o,--output", "A new file to write, in place of standard output", "FILE"}},
            .run = init,
            .footer =
                "Examples:\n"
                "  weir init -o first.yaml\n"
                "  weir init --driver udp --format srs -o lab1.yaml"};
}

}  // namespace weir::cli
