#include "recording/space_watch.h"

#include <sys/statvfs.h>

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "core/options/units.h"

namespace weir::recording {
namespace {

constexpr Duration look_interval = 500ms;
/// The rate is the mean of one or two of these.
constexpr Duration rate_window = 5s;
/// A disk that will be full sooner than this gets a warning.
constexpr Duration warning_time = 2min;
/// What the gauge shows while little or nothing is written.
constexpr Duration longest_forecast = 24h * 365;
/// With this much to spare at the last look, a write need not ask the file system, which may be remote.
constexpr ByteCount plenty = 1024 * mib;

std::optional<ByteCount> free_space(const std::string& directory) {
    struct statvfs disk {};
    if (::statvfs(directory.c_str(), &disk) != 0 || disk.f_blocks == 0) {
        return std::nullopt;
    }
    return ByteCount{disk.f_bavail} * disk.f_frsize;
}

}  // namespace

SpaceWatch::SpaceWatch(NamedCounters& counters)
    : free_bytes_(counters.get("free_bytes", "Free space in the directory in use", CounterKind::gauge)),
      seconds_left_(counters.get("seconds_left",
                                 "Time until that directory is full at the present rate; a year at most",
                                 CounterKind::gauge)) {}

bool SpaceWatch::has_room(const std::string& directory, ByteCount size) {
    if (directory != directory_ || (room_ && *room_ < size + plenty)) {
        const std::optional<ByteCount> room = free_space(directory);
        const bool full = room && *room < size;
        if (std::exchange(full_, full) != full || directory != directory_) {
            look(directory);
        }
        return !full;
    }
    full_ = false;
    return true;
}

Instant SpaceWatch::due() const {
    return room_ && written_ - looked_.written > *room_ / 16 ? looked_.time : looked_.time + look_interval;
}

void SpaceWatch::look(const std::string& directory) {
    looked_ = {now(), written_};
    if (looked_.time - newer_.time >= rate_window) {
        older_ = std::exchange(newer_, looked_);
    }
    directory_ = directory;
    room_ = free_space(directory);
    // A first burst counts as a second's worth, or every short run would get the warning.
    const double rate = static_cast<double>(written_ - older_.written) /
                        to_seconds(std::max<Duration>(looked_.time - older_.time, 1s));
    double seconds = to_seconds(longest_forecast);
    if (room_ && rate > 0) {
        seconds = std::min(seconds, static_cast<double>(*room_) / rate);
    }
    free_bytes_.set(room_.value_or(0));
    seconds_left_.set(full_ ? 0 : static_cast<std::uint64_t>(seconds));
    if (full_) {
        // The failed write says so.
        return;
    }
    if (seconds < to_seconds(warning_time) && !warned_) {
        log_warning("{} has {} left, and will be full in about {:.0f} s", directory,
                    size_text(room_.value_or(0)), std::max(seconds, 1.0));
    }
    // The margin keeps a rate that wavers from warning again and again.
    warned_ = seconds < to_seconds(warned_ ? 10 * warning_time : warning_time);
}

}  // namespace weir::recording
