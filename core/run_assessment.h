#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/losses.h"

namespace weir {

/// What one node says of its run at one moment. It goes from the node's supervisor to its recorders, and over
/// links to the nodes that get its frames, so that a recording can tell the verdict without any report.
struct RunAssessment {
    /// Random, and the same for all that one node says of one run.
    std::uint64_t id = 0;
    /// Of two with one id, the higher serial holds.
    std::uint64_t serial = 0;
    std::string node;
    std::uint64_t run = 0;
    /// The node had sent its last frame, so the counts were final.
    bool ended = false;
    Assessment assessment;
    /// Why the run failed, where no loss says it.
    std::vector<std::string> errors;

    bool operator==(const RunAssessment&) const = default;
};

/// A new value for RunAssessment::id.
std::uint64_t random_assessment_id();

/// JSON of under 64 KiB, which fits one message to a device or to another node. To get there it may leave out
/// errors, and then the mildest losses. The quality stays as it is.
std::string encode_assessment(RunAssessment assessment);

/// Nothing if the text is not what encode_assessment() writes.
std::optional<RunAssessment> decode_assessment(std::string_view text);

/// The latest that is known of each node's run.
class RunAssessments {
public:
    /// Keeps it unless a later one is known. Returns whether it was kept.
    bool learn(const RunAssessment& assessment);

    /// By id.
    const std::map<std::uint64_t, RunAssessment>& all() const { return all_; }

private:
    std::map<std::uint64_t, RunAssessment> all_;
};

}  // namespace weir
