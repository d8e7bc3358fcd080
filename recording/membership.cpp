#include "recording/membership.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "recording/paths.h"

namespace weir::recording {
namespace {

/// The files of one recorder in one run, by part.
using Parts = std::map<std::uint32_t, const RecordedFile*>;
/// Two runs or two nodes can have one name, so the files' tag is a part of the key.
using AllSeries = std::map<std::pair<std::string, std::uint32_t>, Parts>;

AllSeries sort_into_series(const std::vector<RecordedFile>& files) {
    AllSeries all;
    for (const RecordedFile& file : files) {
        if (file.series) {
            const RecordedFile*& entry =
                all[{series_name(file.node, file.device, file.run), file.tag}][file.part];
            // Of two copies, prefer the finished one.
            entry = entry != nullptr && entry->complete ? entry : &file;
        }
    }
    // If the header is damaged or names no series, use the file's name.
    for (const RecordedFile& file : files) {
        if (const std::optional<PartName> name =
                file.series ? std::nullopt : parse_recording_name(file.path)) {
            const auto known = all.lower_bound({name->series, 0});
            const bool fits = known != all.end() && known->first.first == name->series;
            (fits ? known->second : all[{name->series, 0}]).emplace(name->part, &file);
        }
    }
    return all;
}

std::string absence(const std::string& series, const std::string& which) {
    return fmt::format("{}: {} absent: removed, archived or in another directory", series, which);
}

void add_holes(const std::string& series, const Parts& parts, std::vector<std::string>& lines) {
    std::uint64_t expected = 0;
    for (const auto& [part, file] : parts) {
        // Without series information in the header, only a hole between two names is evidence.
        std::optional<std::uint64_t> previous;
        if (file->series) {
            previous = file->series->previous;
        } else if (expected != 0) {
            previous = part - 1;
        }
        if (previous && *previous >= expected) {
            lines.push_back(absence(series, *previous == expected ? fmt::format("file {:04} is", expected)
                                                                  : fmt::format("files {:04} to {:04} are",
                                                                                expected, *previous)));
        }
        expected = std::uint64_t{part} + 1;
    }
    // An unfinished file is reported separately, and does not imply that another followed it.
    const RecordedFile& newest = *parts.rbegin()->second;
    if (newest.series && newest.complete && !newest.is_last) {
        lines.push_back(fmt::format(
            "{}: the files after {:04} are absent: removed, archived, in another directory or never written",
            series, newest.part));
    }
}

/// An archive may well hold the files of one recorder alone, so only a run directory must have all.
bool lies_in_its_run_directory(const RecordedFile& file) {
    std::error_code ignored;
    const std::string folder = std::filesystem::weakly_canonical(file.path, ignored).parent_path();
    return folder.ends_with(run_directory("", file.run));
}

}  // namespace

std::vector<std::string> find_absent(const std::vector<RecordedFile>& files) {
    const AllSeries all = sort_into_series(files);
    std::set<std::string> names;
    for (const auto& [key, parts] : all) {
        names.insert(key.first);
    }
    std::vector<std::string> lines;
    for (const auto& [key, parts] : all) {
        if (std::ranges::any_of(parts, [](const auto& part) { return part.second->listed; })) {
            add_holes(key.first, parts, lines);
        }
    }
    for (const RecordedFile& file : files) {
        if (!file.series || !file.listed) {
            continue;
        }
        for (const std::string& recorder : file.series->beside) {
            const std::string name = series_name(file.node, recorder, file.run);
            if (!names.contains(name) && lies_in_its_run_directory(file)) {
                names.insert(name);
                lines.push_back(absence(name, "all files are"));
            }
        }
    }
    return lines;
}

}  // namespace weir::recording
