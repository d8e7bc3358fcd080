#pragma once

#include <optional>
#include <vector>

#include "core/bytes.h"
#include "core/source_counts.h"
#include "format/source_tracker.h"

namespace weir::format {

/// A readout's own counts, over all sources. This layout is shared and stored.
struct StreamTotals {
    /// The count of numbered frames, which is also the next frame's number.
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

/// A readout's report on its stream. Notes pass every filter and reach every receiver, so each recording can
/// distinguish frames that never arrived from frames that went elsewhere. A note may arrive twice or out of
/// order. The handle's `first` is a serial number that rises along the stream.
struct Note {
    StreamTotals totals;
    /// The gaps since the last note.
    std::vector<Gap> gaps;
    /// Every source, in the tracker's order. It is filled once a second while data flows, and at the end.
    std::vector<SourceCounts> sources;
    /// Whether the frames came in datagrams. Only a note with sources can tell.
    bool in_datagrams = false;
    /// The part of `totals.malformed` that was unrelated traffic in a capture, and so is not a loss.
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
