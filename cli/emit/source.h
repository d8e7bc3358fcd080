#pragma once

#include "cli/command.h"
#include "readout/plan.h"

namespace weir::cli::emit {

/// What `weir emit` plays.
struct Source {
    /// The readout's name, which also picks the streams of a recording.
    std::string name;
    readout::ReadoutPlan plan;
    std::uint64_t frame_limit = UINT64_MAX;
};

/// Makes a readout with the sim driver from the flags, or takes it from a node's file and applies them.
/// Throws UsageError.
Source plan_source(const Arguments& arguments);

}  // namespace weir::cli::emit
