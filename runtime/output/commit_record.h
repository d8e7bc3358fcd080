#pragma once

#include "core/outcome.h"
#include "format/note.h"
#include "runtime/output/pool_plan.h"

namespace weir::runtime {

/// What a readout counts of its input beside the StreamTotals, which it tells its receivers.
struct InputCounts {
    /// Those that divided into frames.
    std::uint64_t datagrams = 0;
    std::uint64_t foreign_datagrams = 0;
    ByteCount malformed_bytes = 0;
    ByteCount too_large_bytes = 0;
    std::uint64_t unframed_notes = 0;
    std::uint64_t stream_ends = 0;
    /// How many of the stream's ends and interruptions an unframed note has told of.
    std::uint64_t noted_breaks = 0;
    /// 1 if a pause has left frames out, and no unframed note has told of that yet.
    std::uint64_t owes_pause = 0;

    bool operator==(const InputCounts&) const = default;
};

/// How far a readout has got in its board's data. A place counts units: a byte of a stream, a datagram, a
/// frame, or a break in the stream.
struct BoardPlace {
    /// The first unit that is not dealt with.
    std::uint64_t units = 0;
    std::uint64_t framer_state = 0;
    /// The frames before `units` that came during a pause.
    std::uint64_t ignored = 0;
    /// The board's last mark at or before `units`, if it makes any.
    std::uint64_t has_mark = 0;
    std::uint64_t mark_units = 0;
    DriverCursor mark{};
    InputCounts counts;
};

/// Says what a FrameStore holds: the ends of its ring, and the size of its StreamTable.
struct StoreBounds {
    std::uint64_t head = 0;
    std::uint64_t tail = 0;
    std::uint64_t streams = 0;
};

/// The part of a commit that belongs to a holding stage or an Importer. A readout leaves it zero.
struct StateRecord {
    /// How often the device has saved its state.
    std::uint64_t commits = 0;
    /// The size of Publisher::committed_state().
    std::uint64_t size = 0;
    StoreBounds store;
    HoldingCounts counts;
};

/// One commit of a device that publishes frames.
struct ReadoutRecord {
    format::StreamTotals totals;
    BoardPlace place;
    /// The handles from `oldest` up to `newest` are published and have not completed.
    std::uint64_t oldest = 0;
    std::uint64_t newest = 0;
    /// The frames in those handles.
    std::uint64_t in_flight = 0;
    /// Every frame below this number has completed.
    std::uint64_t floor = 0;
    std::uint64_t sources = 0;
    /// The hits in all the frames that have been published.
    std::uint64_t hits = 0;
    StateRecord state;
};
static_assert(sizeof(ReadoutRecord) == 592);

}  // namespace weir::runtime
