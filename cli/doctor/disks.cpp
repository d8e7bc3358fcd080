#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include "cli/doctor/demand.h"
#include "cli/doctor/disk_speed.h"
#include "cli/doctor/host_files.h"
#include "cli/shell_word.h"
#include "core/error.h"
#include "core/options/units.h"

namespace weir::doctor {
namespace {

/// With less than this, a disk counts as full.
constexpr double least_room = 1 << 20;
constexpr double short_run_seconds = 3600;

/// A file system, with what the recorders so far will ask of it.
struct Disk {
    /// A directory on it that exists.
    std::string path;
    double room = 0;
    bool in_memory = false;
    double rate = 0;
    std::optional<double> speed;
};

std::string bytes_text(double bytes) {
    return size_text(static_cast<ByteCount>(std::min(bytes, 1e19)));
}

/// The recorder makes the rest of the path.
std::string existing_part(std::filesystem::path path) {
    struct stat status {};
    while (::lstat(path.c_str(), &status) != 0 && (errno == ENOENT || errno == ENOTDIR) &&
           path.has_relative_path()) {
        path = path.parent_path();
    }
    return path;
}

Finding directory_finding(const DeviceConfig& device, const std::string& directory) {
    const std::string existing = existing_part(directory);
    std::error_code cause;
    if (!std::filesystem::is_directory(existing, cause) && cause != std::errc::permission_denied) {
        return {Level::problem,
                "access",
                device.name,
                existing + " is not a directory",
                "",
                "namei -l " + shell_word(directory)};
    }
    // Their modes let root write.
    struct statfs system {};
    if (::statfs(existing.c_str(), &system) == 0 &&
        (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC)) {
        return {Level::problem,
                "access",
                device.name,
                existing + " is the kernel's, and takes no files",
                "",
                "findmnt -T " + shell_word(existing)};
    }
    Finding finding = access_finding(device.name, existing, W_OK | X_OK);
    if (existing != directory) {
        finding.text += fmt::format(" ({} is yet to be made)", directory);
        if (::access(existing.c_str(), W_OK) != 0 && errno == EACCES &&
            ::access(existing.c_str(), X_OK) == 0) {
            // The folder above may be /var or /, which must not change hands.
            finding.fix =
                fmt::format("sudo install -d -o {} {}", shell_word(user_name()), shell_word(directory));
        }
    }
    return finding;
}

class DiskChecker {
public:
    DiskChecker(const Patient& patient, Findings& findings) : patient_(patient), findings_(findings) {}

    void check(const DeviceConfig& recorder, const Demand& demand) {
        const std::size_t first = findings_.size();
        std::vector<Disk*> disks;
        for (const Value& directory : recorder.options["directory"].items()) {
            if (findings_.emplace_back(directory_finding(recorder, directory.as_text())).level == Level::ok) {
                Disk* disk = &disk_of(existing_part(directory.as_text()));
                if (std::ranges::find(disks, disk) == disks.end()) {
                    disks.push_back(disk);
                }
            }
        }
        if (disks.empty()) {
            return;
        }
        // A recorder goes on with those of its directories that work.
        for (Finding& finding : std::span(findings_).subspan(first)) {
            finding.level = std::min(finding.level, Level::warning);
        }
        check_space(recorder, demand, disks);
        for (Disk* disk : disks) {
            disk->rate += demand.rate;
            if (patient_.measure_disks) {
                check_speed(recorder, demand, *disk);
            }
        }
    }

private:
    Disk& disk_of(const std::string& path) {
        struct stat status {};
        struct statfs system {};
        if (::stat(path.c_str(), &status) != 0 || ::statfs(path.c_str(), &system) != 0) {
            throw_errno("cannot look at " + path);
        }
        const bool has_inodes = system.f_files == 0 || system.f_ffree != 0;
        const double room = static_cast<double>(system.f_bavail) * static_cast<double>(system.f_frsize);
        // Some file systems tell no size.
        const Disk disk{path,
                        system.f_blocks == 0 ? HUGE_VAL
                        : has_inodes         ? room
                                             : 0,
                        system.f_type == TMPFS_MAGIC};
        return disks_.try_emplace(status.st_dev, disk).first->second;
    }

    void check_space(const DeviceConfig& recorder, const Demand& demand, const std::vector<Disk*>& disks) {
        double room = 0;
        double unplaced = demand.total;
        std::string paths;
        for (Disk* disk : disks) {
            room += disk->room;
            const double taken = std::min(unplaced, disk->room);
            disk->room -= taken;
            unplaced -= taken;
            paths += " " + shell_word(disk->path);
            if (disk->in_memory) {
                findings_.push_back({Level::warning, "disk_space", recorder.name,
                                     disk->path + " is in memory, so a reboot loses its recordings", "",
                                     "df -hT " + shell_word(disk->path)});
            }
        }
        if (room == HUGE_VAL) {
            findings_.push_back({Level::warning, "disk_space", recorder.name,
                                 "its file system does not tell how much is free", "", "df -h" + paths});
            return;
        }
        Finding finding{Level::ok, "disk_space", recorder.name, bytes_text(room) + " is left for it"};
        if (demand.total != 0) {
            finding.text += ", and the run takes " + bytes_text(demand.total);
        } else if (demand.rate != 0) {
            const std::chrono::seconds time(static_cast<std::int64_t>(std::min(room / demand.rate, 1e9)));
            finding.text +=
                fmt::format(", which lasts {} at {}{}/s", duration_text(time),
                            demand.is_line_rate ? "the line rate of " : "", bytes_text(demand.rate));
            finding.level = room / demand.rate < short_run_seconds ? Level::warning : Level::ok;
        } else if (room < static_cast<double>(recorder.options["rotate"]["size"].as_size())) {
            finding.text += ", which is less than one file of `rotate.size`";
            finding.level = Level::warning;
        }
        if (room < std::max(demand.total, least_room)) {
            finding.level = Level::problem;
        }
        if (finding.level != Level::ok) {
            finding.text += ". Free some space, or add a disk to `directory`";
            finding.look = "df -h --output=file,size,avail,iavail" + paths;
        }
        findings_.push_back(finding);
    }

    void check_speed(const DeviceConfig& recorder, const Demand& demand, Disk& disk) {
        Finding finding{Level::ok, "disk_speed", recorder.name};
        const std::string look = "findmnt -T " + shell_word(disk.path);
        try {
            // A run may be writing here, so most of the room is left alone.
            const auto most = static_cast<ByteCount>(std::min(disk.room / 10, double{256 * mib}));
            const double speed = disk.speed ? *disk.speed : measure_write_speed(disk.path, most);
            disk.speed = speed;
            finding.text = fmt::format("{} took {}/s in a short test", disk.path, bytes_text(speed));
            if (speed < disk.rate) {
                finding.text += fmt::format(
                    ", but {} {}/s. Use a faster disk, share the frames among recorders "
                    "on several, or compress them",
                    demand.is_line_rate ? "the network can bring" : "must take", bytes_text(disk.rate));
                // A simulated board waits for the disk, and a real one may not fill its link.
                finding.level = patient_.rate ? Level::problem : Level::warning;
                finding.look = look;
            }
        } catch (const Error& error) {
            finding = {Level::warning,
                       "disk_speed",
                       recorder.name,
                       fmt::format("{} was not measured: {}", disk.path, error.what()),
                       "",
                       look};
        }
        findings_.push_back(finding);
    }

    const Patient& patient_;
    Findings& findings_;
    std::map<dev_t, Disk> disks_;
};

}  // namespace

void check_disks(const Patient& patient, Findings& findings) {
    DiskChecker checker(patient, findings);
    for (std::size_t i = 0; i < patient.config.devices.size(); ++i) {
        if (const DeviceConfig& device = patient.config.devices[i]; device.type->name == "recorder") {
            checker.check(device, demand_on(patient, static_cast<DeviceIndex>(i)));
        }
    }
}

}  // namespace weir::doctor
