#include "devices/loop/guarded_stage.h"

#include <unistd.h>

#include <algorithm>

#include "core/log.h"
#include "readout/recording/paths.h"
#include "readout/recording/writer.h"

namespace weir {
namespace {

bool overlaps(const Suspect& suspect, const Batch& batch) {
    return suspect.stream == batch.stream().id && suspect.first < batch.first() + batch.size() &&
           batch.first() < suspect.first + suspect.count;
}

}  // namespace

GuardedStage::GuardedStage(const Launch& launch, std::unique_ptr<Stage> stage)
    : launch_(launch), stage_(std::move(stage)) {}

std::uint32_t GuardedStage::process(const Batch& batch, Verdict& verdict) {
    if (std::ranges::any_of(launch_.suspects,
                            [&](const Suspect& suspect) { return overlaps(suspect, batch); })) {
        return process_singly(batch, verdict);
    }
    process_marked(batch, verdict);
    return 0;
}

void GuardedStage::process_marked(const Batch& batch, Verdict& verdict) {
    CounterPage& page = launch_.page;
    verdict.clear();
    page.busy_stream.set(batch.stream().id);
    page.busy_first.set(batch.first());
    page.busy_count.set(batch.size());
    // A crash, an exception or a hang in here counts against the marked frames.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    stage_->process(batch, verdict);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    page.busy_count.set(0);
}

std::uint32_t GuardedStage::process_singly(const Batch& batch, Verdict& verdict) {
    verdict.clear();
    std::uint32_t dead = 0;
    for (std::uint32_t index = 0; index < batch.size(); ++index) {
        const Batch frame = batch.slice(index, 1);
        const auto condemns = [&](const Suspect& suspect) {
            return suspect.condemned && overlaps(suspect, frame);
        };
        if (std::ranges::any_of(launch_.suspects, condemns)) {
            write_dead_letter(frame);
            ++dead;
        } else {
            process_marked(frame, single_);
            verdict.keep(index, single_.kept().empty() ? 0 : 1);
            verdict.mark_corrupt(single_.corrupt());
        }
        launch_.page.heartbeat.add();
    }
    return dead;
}

void GuardedStage::write_dead_letter(const Batch& frame) const {
    // Named by the frame's key. Death after the write: the frame comes again, and its file is found.
    const std::string path =
        fmt::format("{}/{}-{}-{:016x}-{:012}{}", launch_.dead_letter_directory, launch_.node, launch_.name(),
                    frame.stream().id, frame.first(), recording_suffix);
    if (::access(path.c_str(), F_OK) == 0) {
        return;
    }
    make_directories(launch_.dead_letter_directory);
    // Death during the write leaves this behind.
    ::unlink((path + std::string(open_suffix)).c_str());
    write_recording(path, {launch_.node, launch_.name(), launch_.run, launch_.configuration},
                    std::span(&frame, 1));
    log_warning("frame {} of '{}' is dead-lettered in {}", frame.first(), frame.stream().device, path);
}

}  // namespace weir
