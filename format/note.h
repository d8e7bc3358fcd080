#pragma once

#include <optional>
#include <vector>

#include "core/bytes.h"
#include "core/source_counts.h"
#include "format/source_tracker.h"

namespace weir::format {

/// A readout's own counts, over all sources. This layout is shared and stored.
struct StreamTotals {
    /// Frames that got a number, which is also the next number.
    std::uint64_t frames = 0;
    std::uint64_t bytes = 0;
    std::uint64_t malformed = 0;
    std::uint64_t skipped_bytes = 0;
    /// Frames that were found, counted by source, and then dropped. They got no number.
    std::uint64_t pool_full = 0;
    std::uint64_t too_large = 0;
    /// Times that the board's data broke off: a lost connection, a replug, a restarted readout.
    std::uint64_t interruptions = 0;
    /// 1 once the stream has ended, and these totals are final.
    std::uint64_t ended = 0;
};
static_assert(sizeof(StreamTotals) == 64);

/// What a readout says of its stream. Notes pass every filter and go to every receiver, so that each
/// recording can tell frames that never came from frames that went elsewhere. A receiver may get one twice,
/// or out of order: the handle's `first` is a serial that rises along the stream.
struct Note {
    StreamTotals totals;
    /// The gaps since the last note.
    std::vector<Gap> gaps;
    /// Every source, in the tracker's order: once a second while data flows, and at the end. Otherwise empty.
    std::vector<SourceCounts> sources;
    /// Whether the frames came in datagrams. Only a note with sources can tell.
    bool in_datagrams = false;
    /// The part of `totals.malformed` that was a capture's other traffic, and so is no loss.
    std::uint64_t foreign = 0;

    /// The totals of what the board itself sent.
    StreamTotals own_totals() const {
        StreamTotals own = totals;
        own.malformed -= foreign;
        return own;
    }
};

ByteCount note_size(std::size_t gaps, std::size_t sources, std::uint64_t foreign = 0);

/// `out` has note_size() bytes.
void encode_note(ByteSpan out, const StreamTotals& totals, std::span<const Gap> gaps,
                 std::span<const SourceState> sources, bool in_datagrams = false, std::uint64_t foreign = 0);

/// Nothing if the bytes are no note.
std::optional<Note> decode_note(ByteView bytes);

}  // namespace weir::format
