#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "readout/driver_description.h"

// What drivers and `weir doctor` read from the host: /sys, /proc, permissions and limits.

namespace weir::drivers {

using readout::CheckedReadout;
using readout::Finding;
using readout::Findings;
using readout::Level;

/// The first line of a file. Empty if it cannot be read.
std::string first_line(const std::string& path);
/// The number in a file. There is none for -1, which sysfs writes for "unknown".
std::optional<std::uint64_t> number_in(const std::string& path);
std::string base_name(const std::string& path);
/// The last part of a symbolic link's target. Empty if there is no such link.
std::string link_name(const std::string& path);
/// The paths that match a shell pattern, in order.
std::vector<std::string> paths_like(const std::string& pattern);

/// The bytes in huge pages that are free and promised to nobody.
ByteCount free_huge_memory();
/// Whether this process may lock any amount of memory, by privilege or by its soft limit.
bool may_lock_any_memory();

/// This process's user, by name if it has one.
std::string user_name();
/// Checks that this user has `mode`, as access() takes it, to a file or directory that should exist. The file
/// is not opened: that would start some boards, and wake the writer of a FIFO.
Finding access_finding(const std::string& device, const std::string& path, int mode);

/// For the entries of `weir list`, where an unknown fact is null.
Value text_or_null(const std::string& text);
Value count_or_null(const std::string& text);
/// The line that selects a board: `driver: {type: TYPE, KEYS}`. Quote text in `keys` with to_json().
std::string driver_yaml(std::string_view type, const std::string& keys);

}  // namespace weir::drivers
