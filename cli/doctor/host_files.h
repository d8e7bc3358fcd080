#pragma once

#include <optional>
#include <string>

#include "cli/doctor/checks.h"

namespace weir::cli::doctor {

/// Of a file in /sys or /proc. Empty if it cannot be read.
std::string first_line(const std::string& path);
/// Nothing also for -1, which sysfs has for "unknown".
std::optional<std::uint64_t> number_in(const std::string& path);
/// The last part of a symbolic link's target. Empty if there is no such link.
std::string link_name(const std::string& path);

std::string pci_folder(const std::string& address);

/// This process's user, by name if it has one.
std::string user_name();

/// Whether this user has `mode`, as access() takes it, to a file or directory that should exist. It is not
/// opened: that would start some boards, and wake the writer of a FIFO.
Finding access_finding(const std::string& device, const std::string& path, int mode);

}  // namespace weir::cli::doctor
