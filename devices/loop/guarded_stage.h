#pragma once

#include "devices/loop/launch.h"

namespace weir {

/// Runs a Stage so that a frame which kills it can be found. It marks in the counter page what the stage is
/// looking at, shows it suspect frames one at a time, and writes condemned ones to dead-letter files instead.
class GuardedStage {
public:
    GuardedStage(const Launch& launch, std::unique_ptr<Stage> stage);

    /// Replaces `verdict`, and returns how many frames were dead-lettered.
    std::uint32_t process(const Batch& batch, Verdict& verdict);

private:
    void process_marked(const Batch& batch, Verdict& verdict);
    std::uint32_t process_singly(const Batch& batch, Verdict& verdict);
    void write_dead_letter(const Batch& frame) const;

    const Launch& launch_;
    std::unique_ptr<Stage> stage_;
    Verdict single_;
};

}  // namespace weir
