#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weir::recording {

inline constexpr std::string_view recording_suffix = ".weir";
/// Appended to the name of a file that is still open.
inline constexpr std::string_view open_suffix = ".part";
/// The folder in a run directory for the frames that the run did not deliver.
inline constexpr std::string_view dead_letter_folder = "dead-letter";

/// "DIRECTORY/run-000001".
std::string run_directory(const std::string& directory, std::uint64_t run);

/// "NODE-DEVICE-run000001". A slash in a name becomes an underscore.
std::string series_name(std::string_view node, std::string_view device, std::uint64_t run);

/// "NODE-DEVICE-run000001-0000.weir".
std::string recording_name(std::string_view node, std::string_view device, std::uint64_t run,
                           std::uint32_t part);

/// What the name of a recorder's file says.
struct PartName {
    /// "NODE-DEVICE-run000001".
    std::string series;
    std::uint32_t part = 0;
};
std::optional<PartName> parse_recording_name(std::string_view path);

/// Whether the path ends in ".weir" or ".weir.part".
bool has_recording_name(std::string_view path);

/// The files with a recording's name at any depth below `directory`, sorted. It skips dead-letter folders
/// below `directory`. Throws Error.
std::vector<std::string> find_recordings(const std::string& directory);

/// Makes the directory and its parents, where they are absent. Throws Error.
void make_directories(const std::string& directory);

/// Renames `from` to `path`, without replacing an existing file. Throws Error.
void publish_file(const std::string& from, const std::string& path);

}  // namespace weir::recording
