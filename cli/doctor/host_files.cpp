#include "cli/doctor/host_files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <fstream>

#include "cli/command.h"
#include "core/error.h"

namespace weir::cli::doctor {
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

std::string link_name(const std::string& path) {
    std::error_code absent;
    return std::filesystem::read_symlink(path, absent).filename();
}

std::string pci_folder(const std::string& address) {
    return "/sys/bus/pci/devices/" + address;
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

}  // namespace weir::cli::doctor
