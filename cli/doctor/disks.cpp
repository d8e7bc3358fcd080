#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <string>

#include "cli/doctor/checks.h"
#include "core/bytes.h"
#include "core/checksums.h"
#include "core/clock.h"
#include "core/error.h"
#include "core/options/units.h"
#include "core/shared_memory.h"
#include "core/shell.h"

namespace weir::cli::doctor {
namespace {

/// The bytes a second that `directory` takes, written as a recorder writes and then synced. It writes for
/// half a second or up to `most` bytes, to a file without a name, so that nothing stays behind. Throws Error.
double measure_write_speed(const std::string& directory, ByteCount most) {
    const Fd file(::open(directory.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600));
    if (!file) {
        throw_errno("cannot make a file without a name there");
    }
    // A file system that refuses this is written through the page cache, by the recorder too.
    ::fcntl(file.get(), F_SETFL, O_DIRECT);
    const SharedMemory memory =
        SharedMemory::create("doctor", std::clamp<ByteCount>(most, page_size, 4 * mib));
    const ByteSpan block = memory.bytes();
    // Write random data, because some file systems compress.
    for (std::size_t offset = 0; offset < block.size(); offset += sizeof(std::uint64_t)) {
        store(&block[offset], mix(1, offset));
    }
    const Instant start = now();
    ByteCount written = 0;
    do {
        const ssize_t size = ::write(file.get(), block.data(), block.size());
        if (size < 0) {
            throw_errno("cannot write there");
        }
        written += static_cast<ByteCount>(size);
    } while (written + block.size() <= most && now() - start < 500ms);
    if (::fdatasync(file.get()) != 0) {
        throw_errno("cannot sync there");
    }
    return static_cast<double>(written) / to_seconds(std::max<Duration>(now() - start, 1us));
}

/// What a recorder will be given, as far as the configuration and the user tell. 0 is unknown.
struct Demand {
    /// Bytes a second.
    double rate = 0;
    /// Bytes in a whole run.
    double total = 0;
    /// Whether `rate` is only the speed of the boards' network links.
    bool is_line_rate = false;
};

double line_rate(const std::string& interface) {
    constexpr double megabit = 1e6 / 8;
    return static_cast<double>(drivers::number_in("/sys/class/net/" + interface + "/speed").value_or(0)) *
           megabit;
}

Demand readout_demand(const CheckContext& context, DeviceIndex index) {
    const node::DeviceConfig& device = context.config.devices[index];
    const readout::HostUse& use = context.use_of(device);
    const node::StopAfter& stop = context.config.stop_after;
    const std::uint64_t frames = std::min(
        use.frames, stop.device.value_or(index) == index ? stop.frames.value_or(UINT64_MAX) : UINT64_MAX);
    const format::Format format = format::Format::parse(device.options["format"]);
    const ByteCount fixed_size = format.length() == format::Format::Length::fixed ? format.longest() : 0;
    const auto frame = static_cast<double>(use.frame_size != 0 ? use.frame_size : fixed_size);
    Demand demand{.rate = use.bytes_per_second + use.frames_per_second * frame};
    demand.total = frames == UINT64_MAX ? 0 : frame * static_cast<double>(frames);
    if (stop.duration) {
        // The run ends at whichever limit comes first. Without a rate, the total is unknown.
        const double by_time = demand.rate * to_seconds(*stop.duration);
        demand.total = demand.total == 0 ? by_time : std::min(demand.total, by_time);
    }
    if (demand.rate == 0 && !use.interface.empty()) {
        demand.rate = line_rate(use.interface);
        demand.is_line_rate = demand.rate != 0;
    }
    return demand;
}

/// What reaches `device` for certain: a filter, a lossy link or a shared lane may pass any part of its input.
Demand arriving_at(const CheckContext& context, DeviceIndex device, std::map<DeviceIndex, Demand>& known) {
    if (const auto found = known.find(device); found != known.end()) {
        return found->second;
    }
    Demand sum;
    const std::vector<Edge>& edges = context.config.topology.edges;
    for (const Edge& edge : edges) {
        const auto shares_lane = [&](const Edge& other) {
            return other.from == edge.from && other.lane == edge.lane;
        };
        if (edge.to != device || edge.lossy() || std::ranges::count_if(edges, shares_lane) != 1) {
            continue;
        }
        const node::DeviceConfig& sender = context.config.devices[edge.from];
        const Demand part = sender.has_board()          ? readout_demand(context, edge.from)
                            : sender.type->forwards_all ? arriving_at(context, edge.from, known)
                                                        : Demand();
        sum = {sum.rate + part.rate, sum.total + part.total, sum.is_line_rate || part.is_line_rate};
    }
    return known[device] = sum;
}

Demand demand_on(const CheckContext& context, DeviceIndex recorder) {
    std::map<DeviceIndex, Demand> known;
    Demand demand = arriving_at(context, recorder, known);
    if (context.rate) {
        demand.rate = *context.rate;
        demand.is_line_rate = false;
        if (const auto& duration = context.config.stop_after.duration;
            duration && !context.config.stop_after.frames) {
            demand.total = demand.rate * to_seconds(*duration);
        }
    }
    return demand;
}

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

/// The part of `path` that exists. The recorder will create the rest.
std::string existing_part(std::filesystem::path path) {
    struct stat status {};
    while (::lstat(path.c_str(), &status) != 0 && (errno == ENOENT || errno == ENOTDIR) &&
           path.has_relative_path()) {
        path = path.parent_path();
    }
    return path;
}

Finding directory_finding(const node::DeviceConfig& device, const std::string& directory) {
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
    // The permissions of /proc and /sys let root write, but no file can be made there.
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
    Finding finding = drivers::access_finding(device.name, existing, W_OK | X_OK);
    if (existing != directory) {
        finding.text += fmt::format(" ({} is yet to be made)", directory);
        if (::access(existing.c_str(), W_OK) != 0 && errno == EACCES &&
            ::access(existing.c_str(), X_OK) == 0) {
            // The folder above may be /var or /, which must not change hands.
            finding.fix = fmt::format("sudo install -d -o {} {}", shell_word(drivers::user_name()),
                                      shell_word(directory));
        }
    }
    return finding;
}

class DiskChecker {
public:
    DiskChecker(const CheckContext& context, Findings& findings) : context_(context), findings_(findings) {}

    void check(const node::DeviceConfig& recorder, const Demand& demand) {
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
            if (context_.measure_disks) {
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

    void check_space(const node::DeviceConfig& recorder, const Demand& demand,
                     const std::vector<Disk*>& disks) {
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

    void check_speed(const node::DeviceConfig& recorder, const Demand& demand, Disk& disk) {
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
                finding.level = context_.rate ? Level::problem : Level::warning;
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

    const CheckContext& context_;
    Findings& findings_;
    std::map<dev_t, Disk> disks_;
};

}  // namespace

void check_disks(const CheckContext& context, Findings& findings) {
    DiskChecker checker(context, findings);
    for (std::size_t i = 0; i < context.config.devices.size(); ++i) {
        if (const node::DeviceConfig& device = context.config.devices[i]; device.type->records) {
            checker.check(device, demand_on(context, static_cast<DeviceIndex>(i)));
        }
    }
}

}  // namespace weir::cli::doctor
