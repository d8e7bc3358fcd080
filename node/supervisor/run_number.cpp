#include "node/supervisor/run_number.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "core/options/make_value.h"
#include "node/config/overrides.h"
#include "recording/paths.h"

namespace weir::node {
namespace {

constexpr std::string_view ledger_name = "/.used-runs";

/// Each recorder's list.
using DirectoryLists = std::vector<std::vector<std::string>>;
/// Why a directory cannot take the run, by its path.
using Refusals = std::map<std::string, std::string>;

/// Makes the directories. One that is spelt in several ways gets its first spelling everywhere.
DirectoryLists recording_directories(const NodeConfig& config, Refusals& refusals) {
    DirectoryLists lists;
    std::map<std::filesystem::path, std::string> spellings;
    for (const DeviceConfig& device : config.devices) {
        if (!device.type->records) {
            continue;
        }
        std::vector<std::string>& list = lists.emplace_back();
        for (const Value& item : device.options["directory"].items()) {
            std::string path = item.as_text();
            try {
                recording::make_directories(path);
                path = spellings.emplace(std::filesystem::canonical(path), path).first->second;
            } catch (const Error& error) {
                refusals.emplace(path, error.what());
            }
            list.push_back(path);
        }
    }
    return lists;
}

std::vector<std::string> each_once(const DirectoryLists& lists) {
    std::vector<std::string> directories;
    for (const std::vector<std::string>& list : lists) {
        for (const std::string& directory : list) {
            if (std::ranges::find(directories, directory) == directories.end()) {
                directories.push_back(directory);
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

void release(RunClaim& claim) {
    for (const std::string& made : std::exchange(claim.directories, {})) {
        ::rmdir(made.c_str());
    }
}

/// Making the directory is the claim, so two nodes that start together cannot get the same number.
bool try_claim(const std::vector<std::string>& directories, RunClaim& claim, Refusals& refusals) {
    for (const std::string& directory : directories) {
        if (refusals.contains(directory)) {
            continue;
        }
        const std::string path = recording::run_directory(directory, claim.number);
        if (::mkdir(path.c_str(), 0777) == 0) {
            claim.directories.push_back(path);
        } else if (errno == EEXIST) {
            release(claim);
            return false;
        } else {
            refusals.emplace(directory,
                             fmt::format("cannot make the run directory {}: {}", path, errno_text()));
        }
    }
    return true;
}

/// Throws Error if a recorder has no directory left.
void judge_refusals(const DirectoryLists& lists, const Refusals& refusals, RunClaim& claim) {
    for (const std::vector<std::string>& list : lists) {
        if (std::ranges::all_of(list, [&](const std::string& each) { return refusals.contains(each); })) {
            release(claim);
            std::string causes;
            for (const std::string& directory : list) {
                causes += (causes.empty() ? "" : "; ") + refusals.at(directory);
            }
            throw Error(causes);
        }
    }
    for (const auto& [directory, cause] : refusals) {
        log_warning("{}; going on with the recorder's other directories", cause);
    }
}

/// What the recorders' directories say about the next run's number.
struct NumberSurvey {
    NumberSurvey(const NodeConfig& config, std::uint64_t least)
        : lists(recording_directories(config, refusals)),
          directories(each_once(lists)),
          used(used_numbers(directories)),
          next(std::max(least, used.empty() ? 1 : *used.rbegin() + 1)) {}

    [[noreturn]] void throw_taken(std::uint64_t wanted) const {
        throw UsageError(fmt::format("--run: run {} has been taken in {}; the next free number is {}", wanted,
                                     directories.size() == 1 ? directories[0] : "a recorder's directory",
                                     std::max(next, wanted + 1)));
    }

    void check(std::optional<std::uint64_t> wanted) const {
        if (wanted && used.contains(*wanted)) {
            throw_taken(*wanted);
        }
        if (!wanted && next > UINT32_MAX) {
            throw UsageError(
                fmt::format("run {} has been taken, and no number is higher. Give one with --run; or remove "
                            "that run and its line in the recorder's {}",
                            next - 1, ledger_name.substr(1)));
        }
    }

    Refusals refusals;
    DirectoryLists lists;
    std::vector<std::string> directories;
    std::set<std::uint64_t> used;
    std::uint64_t next;
};

}  // namespace

std::optional<std::uint64_t> read_run_number(const std::optional<std::string>& text) {
    if (!text) {
        return std::nullopt;
    }
    const Value number = flag_value("--run", *text);
    if (number.as_count() > UINT32_MAX) {
        number.fail("a run number is at most 4294967295");
    }
    return number.as_count();
}

std::uint64_t next_run(const NodeConfig& config, std::uint64_t least) {
    return NumberSurvey(config, least).next;
}

void check_run_number(const NodeConfig& config, std::optional<std::uint64_t> wanted, std::uint64_t least) {
    NumberSurvey(config, least).check(wanted);
}

RunClaim claim_run(const NodeConfig& config, std::optional<std::uint64_t> wanted, std::uint64_t least) {
    NumberSurvey survey(config, least);
    survey.check(wanted);
    RunClaim claim{wanted.value_or(survey.next)};
    while (survey.used.contains(claim.number) || !try_claim(survey.directories, claim, survey.refusals)) {
        if (wanted) {
            survey.throw_taken(*wanted);
        }
        ++claim.number;
    }
    judge_refusals(survey.lists, survey.refusals, claim);
    for (const std::string& directory : survey.directories) {
        const std::string path = directory + std::string(ledger_name);
        if (!survey.refusals.contains(directory) &&
            !(std::ofstream(path, std::ios::app) << claim.number << '\n'
                                                 << std::flush)) {
            log_warning("cannot note the run's number in {}: {}", path, errno_text());
        }
    }
    return claim;
}

}  // namespace weir::node
