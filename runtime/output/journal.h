#pragma once

#include "core/checkpoint.h"
#include "core/outcome.h"
#include "format/note.h"
#include "runtime/output/pool_plan.h"
#include "transport/link/batch.h"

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
    StateRecord state;
};
static_assert(sizeof(ReadoutRecord) == 576);

/// All that a readout's successor needs, in memory that the supervisor keeps: the numbering, the place in the
/// board's data, each source's state, the outcomes so far and the open handles. One word commits them
/// together.
class Journal {
public:
    /// At most this many handles are open.
    static constexpr std::size_t window = 16384;
    /// It uses no more than this of its memory, and touches only what its sources need.
    static constexpr ByteCount size = 96 * mib;

    struct Snapshot {
        ReadoutRecord record;
        Tally tally;
        std::vector<SourceCounts> sources;
    };

    /// `memory` starts out zeroed. `edges` is the size of the tally.
    Journal(ByteSpan memory, std::size_t edges);

    /// The last commit. Another process may call it while the readout runs; a source may then be a little
    /// ahead.
    Snapshot read() const;
    /// For a successor's SourceTracker: the last commit's states, of which ReadoutRecord::sources has the
    /// `count`, and the memory for the prints of frames, which is written without a commit.
    std::vector<format::SourceState> read_states(std::size_t count) const;
    std::span<format::FramePrint> prints() const;

    /// For a successor, before all else: wipes what its predecessor wrote for a commit that never came.
    void roll_back();

    /// The handle with that serial. Handle::origin names its pool and its stream. An entry may be written
    /// once the one a window before it has completed in a commit.
    transport::Handle& handle(std::uint64_t serial) { return handles_[serial % window]; }

    /// Writes a source for the next commit.
    void stage_source(std::size_t index, const format::SourceState& state);
    void commit(const ReadoutRecord& record, const Tally& tally);

private:
    /// Each source has two, and the one with the latest commit that has been made counts.
    struct SourceCopy {
        std::atomic<std::uint64_t> commit;
        format::SourceState state;
    };

    /// Returns what `part_of` takes from the committed state.
    template <class Part>
    auto read_source(std::size_t index, Part part_of) const;

    Checkpoint checkpoint_;
    transport::Handle* handles_;
    SourceCopy* sources_;
    std::size_t edges_;
};

}  // namespace weir::runtime
