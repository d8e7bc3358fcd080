#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/losses.h"
#include "core/options/value.h"
#include "format/format.h"
#include "recording/reader.h"

namespace weir::recording {

/// What some files hold of one stream.
struct StreamCensus {
    /// The distinct frames that could be read.
    std::uint64_t frames = 0;
    ByteCount bytes = 0;
    /// These four mean nothing without frames.
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    WallTime earliest = UINT64_MAX;
    WallTime latest = 0;

    /// The readout's final totals, if the files span the whole stream. The counts below then cover the whole
    /// stream. Otherwise they cover the part from `first` to `last`.
    std::optional<format::StreamTotals> totals;
    /// Frames that the board counted and the readout never got. Unknown without a `sequence`.
    std::optional<std::uint64_t> missing;
    /// Frames that the readout numbered and that are not here.
    std::uint64_t not_recorded = 0;
    /// With `totals`, these are the readout's own counts. Otherwise they are counted from the recorded
    /// frames, and lack sequence counts if any frame is `not_recorded`, since a filtered frame would look
    /// missing.
    std::vector<NamedSource> sources;
};

/// The stream's frame format. Throws Error if the recording's description of it cannot be used.
format::Format format_of(const RecordedStream& stream);

/// Reads and checks every chunk. The result is in the order of recording.streams().
std::vector<StreamCensus> take_census(const Recording& recording);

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
