#include "recording/paths.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "core/error.h"
#include "core/fd.h"

namespace weir::recording {

namespace fs = std::filesystem;

std::string run_directory(const std::string& directory, std::uint64_t run) {
    return fmt::format("{}{}run-{:06}", directory, directory.ends_with('/') ? "" : "/", run);
}

std::string series_name(std::string_view node, std::string_view device, std::uint64_t run) {
    std::string name = fmt::format("{}-{}-run{:06}", node, device, run);
    std::replace(name.begin(), name.end(), '/', '_');
    return name;
}

std::string recording_name(std::string_view node, std::string_view device, std::uint64_t run,
                           std::uint32_t part) {
    return fmt::format("{}-{:04}{}", series_name(node, device, run), part, recording_suffix);
}

std::optional<PartName> parse_recording_name(std::string_view path) {
    if (!has_recording_name(path)) {
        return std::nullopt;
    }
    std::string_view name = path.substr(0, path.rfind(recording_suffix));
    name.remove_prefix(name.rfind('/') + 1);
    const std::string_view series = name.substr(0, name.rfind('-'));
    const std::string_view before_run = series.substr(0, series.find_last_not_of("0123456789") + 1);
    if (series == name || before_run == series || !before_run.ends_with("-run")) {
        return std::nullopt;
    }
    PartName parsed{std::string(series)};
    const char* const end = name.data() + name.size();
    const auto [stop, failure] = std::from_chars(name.data() + series.size() + 1, end, parsed.part);
    return failure == std::errc() && stop == end ? std::optional(parsed) : std::nullopt;
}

bool has_recording_name(std::string_view path) {
    if (path.ends_with(open_suffix)) {
        path.remove_suffix(open_suffix.size());
    }
    return path.ends_with(recording_suffix);
}

std::vector<std::string> find_recordings(const std::string& directory) {
    std::vector<std::string> paths;
    std::error_code failure;
    // The top of a data disk has a lost+found that only root may enter.
    fs::recursive_directory_iterator entry(directory, fs::directory_options::skip_permission_denied, failure);
    for (; !failure && entry != fs::recursive_directory_iterator(); entry.increment(failure)) {
        std::error_code ignored;
        if (entry->path().filename().native() == dead_letter_folder) {
            entry.disable_recursion_pending();
        }
        // Copying through macOS leaves a "._" file of attributes beside each file.
        const bool attributes = entry->path().filename().native().starts_with("._");
        if (has_recording_name(entry->path().native()) && !attributes && !entry->is_directory(ignored)) {
            paths.push_back(entry->path());
        }
    }
    if (failure) {
        throw_errno("cannot list " + directory, failure.value());
    }
    std::sort(paths.begin(), paths.end());
    return paths;
}

void make_directories(const std::string& directory) {
    std::error_code failure;
    fs::create_directories(directory, failure);
    if (failure) {
        throw_errno("cannot make the directory " + directory, failure.value());
    }
}

void publish_file(const std::string& from, const std::string& path) {
    int result = ::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE);
    if (result != 0 && (errno == EINVAL || errno == ENOSYS) && ::access(path.c_str(), F_OK) != 0) {
        // Network file systems lack the flag.
        result = ::rename(from.c_str(), path.c_str());
    }
    if (result != 0) {
        throw_errno("cannot rename " + from);
    }
    // If this fails, a power cut may bring back the old name. The data is whole under either.
    const Fd folder(::open(fs::absolute(path).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (folder) {
        ::fsync(folder.get());
    }
}

}  // namespace weir::recording
