#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "cli/doctor/checks.h"
#include "core/error.h"
#include "core/module.h"
#include "core/shell.h"
#include "core/text.h"

namespace weir::cli::doctor {
namespace {

constexpr ModuleName hdf5{"hdf5", "libhdf5-dev", "libhdf5-103-1"};

Finding module_finding(const node::DeviceConfig& device, const ModuleName& module) {
    try {
        load_module_entry(module);
        return {Level::ok, "module", device.name, fmt::format("the {} module loads", module.name)};
    } catch (const Error& error) {
        const std::string folder = module_folder();
        const std::string fix =
            folder == "/usr/lib/weir"
                ? fmt::format("sudo apt-get install --reinstall weir-{}", module.name)
                : fmt::format("sudo apt-get install {}  # then build weir again", module.build_packages);
        return {Level::problem, "module", device.name, error.what(), fix};
    }
}

bool is_program(const std::string& path) {
    std::error_code unreadable;
    return std::filesystem::is_regular_file(path, unreadable) && ::access(path.c_str(), X_OK) == 0;
}

/// The command runs in `folder`.
Finding program_finding(const node::DeviceConfig& device, const std::string& name,
                        const std::string& folder) {
    const bool is_path = name.find('/') != std::string::npos;
    const char* search = std::getenv("PATH");
    const auto has_it = [&](std::string_view each) {
        return is_program(absolute_path(each, folder) + "/" + name);
    };
    const std::string path = absolute_path(name, folder);
    if (is_path ? is_program(path)
                : name == "weir" ||
                      std::ranges::any_of(split(search != nullptr ? search : "/bin:/usr/bin", ':'), has_it)) {
        return {Level::ok, "on_close", device.name, fmt::format("{} can be run", in_quotes(name))};
    }
    Finding finding{Level::problem, "on_close", device.name,
                    fmt::format("{} is no program{}, so the run would fail at its first finished file",
                                is_path ? path : in_quotes(name), is_path ? "" : " on PATH")};
    if (std::error_code unreadable; is_path && std::filesystem::is_regular_file(path, unreadable)) {
        finding.fix = "chmod +x " + shell_word(path);
    } else {
        finding.look = is_path ? "namei -l " + shell_word(path) : "printenv PATH";
    }
    return finding;
}

bool exports_hdf5(std::span<const Value> command) {
    return std::filesystem::path(command.front().as_text()).filename() == "weir" &&
           std::ranges::any_of(command, [](const Value& word) {
               return word.as_text() == "hdf5" || word.as_text() == "--to=hdf5";
           });
}

}  // namespace

void check_software(const CheckContext& context, Findings& findings) {
    for (const node::DeviceConfig& device : context.config.devices) {
        for (const ModuleName* module : {context.use_of(device).module, device.type->module}) {
            if (module != nullptr) {
                findings.push_back(module_finding(device, *module));
            }
        }
        if (const auto command = device.options["on_close"].items(); !command.empty()) {
            findings.push_back(program_finding(device, command.front().as_text(), context.config.folder));
            if (exports_hdf5(command)) {
                findings.push_back(module_finding(device, hdf5));
            }
        }
    }
}

}  // namespace weir::cli::doctor
