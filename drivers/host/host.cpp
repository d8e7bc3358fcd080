#include "drivers/host/host.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <glob.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <fstream>

#include "core/error.h"
#include "core/shell.h"

namespace weir::drivers {
namespace {

/// Lets this user into a path that is refused, or through the folder above it that is in the way.
std::string access_cure(const std::string& path, int mode) {
    struct stat status {};
    std::filesystem::path refused = path;
    while (::stat(refused.c_str(), &status) != 0 && refused.has_relative_path()) {
        refused = refused.parent_path();
    }
    const std::string word = shell_word(refused.string());
    const std::string user = shell_word(user_name());
    if (refused != path) {
        return fmt::format("sudo setfacl -m u:{}:x {}", user, word);
    }
    const char* letters = (mode & X_OK) != 0 ? "rwx" : (mode & W_OK) != 0 ? "rw" : "r";
    if (status.st_uid == ::geteuid()) {
        return fmt::format("chmod u+{} {}", letters, word);
    }
    const group* owners = ::getgrgid(status.st_gid);
    if (owners != nullptr && status.st_gid != 0 && (static_cast<int>(status.st_mode >> 3U) & mode) == mode) {
        return fmt::format("sudo usermod -aG {} {}  # then log in again", shell_word(owners->gr_name), user);
    }
    return fmt::format("sudo chown {0} {1} && chmod u+{2} {1}", user, word, letters);
}

ByteCount free_pages_of(ByteCount size) {
    const std::string folder = fmt::format("/sys/kernel/mm/hugepages/hugepages-{}kB/", size / kib);
    const std::uint64_t free = number_in(folder + "free_hugepages").value_or(0);
    return (free - std::min(free, number_in(folder + "resv_hugepages").value_or(0))) * size;
}

}  // namespace

std::string first_line(const std::string& path) {
    std::ifstream file(path);
    std::string line;
    std::getline(file, line);
    return line;
}

std::optional<std::uint64_t> number_in(const std::string& path) {
    const std::string text = first_line(path);
    std::uint64_t number = 0;
    const bool read = std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc();
    return read ? std::optional(number) : std::nullopt;
}

std::string base_name(const std::string& path) {
    return path.substr(path.rfind('/') + 1);
}

std::string link_name(const std::string& path) {
    std::error_code absent;
    return std::filesystem::read_symlink(path, absent).filename();
}

std::vector<std::string> paths_like(const std::string& pattern) {
    glob_t found{};
    ::glob(pattern.c_str(), 0, nullptr, &found);
    std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    ::globfree(&found);
    return paths;
}

ByteCount free_huge_memory() {
    return free_pages_of(2 * mib) + free_pages_of(gib);
}

bool may_lock_any_memory() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> sets{};
    const bool exempt =
        ::syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & (1U << CAP_IPC_LOCK)) != 0;
    rlimit limit{};
    return exempt || ::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY;
}

std::string user_name() {
    const passwd* user = ::getpwuid(::geteuid());
    return user != nullptr ? user->pw_name : std::to_string(::geteuid());
}

Finding access_finding(const std::string& device, const std::string& path, int mode) {
    const char* use = (mode & W_OK) != 0 ? "write to" : "read";
    if (::faccessat(AT_FDCWD, path.c_str(), mode, AT_EACCESS) == 0) {
        return {Level::ok, "access", device, fmt::format("{} may {} {}", user_name(), use, path)};
    }
    const int cause = errno;
    Finding finding{Level::problem, "access", device,
                    fmt::format("{} cannot {} {}: {}", user_name(), use, path, errno_text(cause))};
    if (cause == EACCES) {
        finding.fix = access_cure(path, mode);
    } else if (cause == EROFS) {
        finding.fix = fmt::format("sudo mount -o remount,rw \"$(stat -c %m {})\"", shell_word(path));
    } else {
        finding.look = "namei -l " + shell_word(path);
    }
    return finding;
}

Value text_or_null(const std::string& text) {
    return text.empty() ? Value() : Value(text);
}

Value count_or_null(const std::string& text) {
    const bool known = !text.empty() && text.find_first_not_of("0123456789") == text.npos;
    return known ? Value(Value(text).as_count()) : Value();
}

std::string driver_yaml(std::string_view type, const std::string& keys) {
    return fmt::format("driver: {{type: {}, {}}}", type, keys);
}

}  // namespace weir::drivers
