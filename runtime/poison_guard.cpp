#include "runtime/poison_guard.h"

#include <unistd.h>

#include <algorithm>

#include "core/log.h"
#include "recording/paths.h"
#include "recording/recording_file.h"

namespace weir::runtime {
namespace {

bool overlaps(const Suspect& suspect, const transport::Batch& batch) {
    return suspect.stream == batch.stream().id && suspect.first < batch.first() + batch.size() &&
           batch.first() < suspect.first + suspect.count;
}

}  // namespace

bool PoisonGuard::is_suspect(const transport::Batch& batch) const {
    return !batch.is_packed() && std::ranges::any_of(process_.suspects, [&](const Suspect& suspect) {
        return overlaps(suspect, batch);
    });
}

bool PoisonGuard::is_condemned(const transport::Batch& frame) const {
    return std::ranges::any_of(process_.suspects, [&](const Suspect& suspect) {
        return suspect.condemned && overlaps(suspect, frame);
    });
}

void PoisonGuard::write_dead_letter(const transport::Batch& frame) const {
    // Named by the frame's key. Death after the write: the frame comes again, and its file is found.
    const std::string path =
        fmt::format("{}/{}-{}-{:016x}-{:012}{}", process_.dead_letter_directory, process_.node,
                    process_.name(), frame.stream().id, frame.first(), recording::recording_suffix);
    if (::access(path.c_str(), F_OK) == 0) {
        return;
    }
    recording::make_directories(process_.dead_letter_directory);
    // Death during the write leaves this behind.
    ::unlink((path + std::string(recording::open_suffix)).c_str());
    recording::write_recording(path, {process_.node, process_.name(), process_.run, process_.configuration},
                               std::span(&frame, 1));
    log_warning("frame {} of '{}' is dead-lettered in {}", frame.first(), frame.stream().device, path);
}

}  // namespace weir::runtime
