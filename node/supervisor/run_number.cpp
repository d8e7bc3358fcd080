#include "node/supervisor/run_number.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "devices/device_types.h"
#include "readout/recording/paths.h"

namespace weir {
namespace {

constexpr std::string_view ledger_name = "/.used-runs";

/// Each once, however it is spelt.
std::vector<std::string> recording_directories(const NodeConfig& config) {
    std::vector<std::string> directories;
    std::set<std::filesystem::path> seen;
    for (const DeviceConfig& device : config.devices) {
        if (device.type != &recorder_type()) {
            continue;
        }
        for (const Value& item : device.options["directory"].items()) {
            make_directories(item.as_text());
            if (seen.insert(std::filesystem::canonical(item.as_text())).second) {
                directories.push_back(item.as_text());
            }
        }
    }
    return directories;
}

void add_number(std::string_view text, std::set<std::uint64_t>& numbers) {
    std::uint64_t number = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc()) {
        numbers.insert(number);
    }
}

std::set<std::uint64_t> used_numbers(const std::vector<std::string>& directories) {
    constexpr std::string_view prefix = "run-";
    std::set<std::uint64_t> numbers;
    for (const std::string& directory : directories) {
        std::error_code unreadable;
        for (const auto& entry : std::filesystem::directory_iterator(directory, unreadable)) {
            const std::string name = entry.path().filename().string();
            if (name.starts_with(prefix)) {
                add_number(std::string_view(name).substr(prefix.size()), numbers);
            }
        }
        std::ifstream noted(directory + std::string(ledger_name));
        for (std::string line; std::getline(noted, line);) {
            add_number(line, numbers);
        }
    }
    return numbers;
}

/// Making the directory is the claim, so two nodes that start together cannot get the same number.
bool try_claim(const std::vector<std::string>& directories, RunClaim& claim) {
    for (const std::string& directory : directories) {
        const std::string path = run_directory(directory, claim.number);
        if (::mkdir(path.c_str(), 0777) != 0) {
            const int error = errno;
            for (const std::string& made : std::exchange(claim.directories, {})) {
                ::rmdir(made.c_str());
            }
            if (error != EEXIST) {
                throw_errno("cannot make the run directory " + path, error);
            }
            return false;
        }
        claim.directories.push_back(path);
    }
    return true;
}

}  // namespace

RunClaim claim_run(const NodeConfig& config, std::optional<std::uint64_t> wanted) {
    const std::vector<std::string> directories = recording_directories(config);
    const std::set<std::uint64_t> used = used_numbers(directories);
    const std::uint64_t next = used.empty() ? 1 : *used.rbegin() + 1;
    RunClaim claim{wanted.value_or(next)};
    while (used.contains(claim.number) || !try_claim(directories, claim)) {
        if (wanted) {
            throw UsageError(fmt::format("--run: run {} has been taken in {}; the next free number is {}",
                                         *wanted,
                                         directories.size() == 1 ? directories[0] : "a recorder's directory",
                                         std::max(next, *wanted + 1)));
        }
        ++claim.number;
    }
    for (const std::string& directory : directories) {
        const std::string path = directory + std::string(ledger_name);
        if (!(std::ofstream(path, std::ios::app) << claim.number << '\n' << std::flush)) {
            log_warning("cannot note the run's number in {}: {}", path, errno_text());
        }
    }
    return claim;
}

}  // namespace weir
