#pragma once

#include <string>
#include <vector>

#include "core/losses.h"
#include "core/options/value.h"
#include "recording/reader.h"

namespace weir::recording {

/// The verdict on a recording, found from its files alone.
struct RecordingQuality {
    struct NodeLosses {
        /// Empty for the node that wrote the files, if one node wrote them all.
        std::string node;
        /// Added up over the runs that the files hold.
        std::vector<Loss> losses;
    };

    Quality quality = Quality::good;
    std::vector<NodeLosses> nodes;
    /// The reasons that are neither a loss nor one of Recording::faults().
    std::vector<std::string> errors;
};

/// Reads no file, and counts only the damage found so far. Call it after reading the frames.
RecordingQuality judge(const Recording& recording);

/// Sets the keys `quality`, `losses` and `errors` of `map`.
void write_quality(const RecordingQuality& quality, Value& map);

/// Whether the stream is a stage's images or slices, whose notes say nothing of a board.
bool is_derived(const RecordedStream& stream);

}  // namespace weir::recording
