#pragma once

#include <map>

#include "core/checkpoint.h"
#include "format/source_tracker.h"
#include "runtime/hit_counter.h"
#include "runtime/output/commit_record.h"
#include "runtime/output/slots.h"
#include "runtime/process_context.h"
#include "transport/link/outputs.h"

namespace weir::runtime {

/// Gathers frames into one handle: with a stride for as long as they are all alike, and then with a table.
class HandleBuilder {
public:
    /// A uniform handle of fewer frames gets a table when an odd one comes. A longer one is worth closing.
    static constexpr std::uint32_t short_run = 64;

    /// Tables go into `tables`, a part of `pool`. A handle names at most `most_bytes`, which arrived within
    /// `most_time`.
    HandleBuilder(ByteSpan pool, transport::FifoSpace& tables, ByteCount most_bytes, Duration most_time)
        : pool_(pool),
          tables_(tables),
          most_bytes_(most_bytes),
          most_delay_(std::min<WallTime>(static_cast<WallTime>(most_time.count()), UINT32_MAX)) {}

    std::uint32_t size() const { return handle_.count; }
    bool has_table() const { return handle_.kind == transport::HandleKind::table; }

    /// Returns false when the frame needs a new handle. `tables` must have room in place for short_run rows.
    bool add(ByteCount offset, std::uint32_t length, WallTime arrival) {
        if (handle_.count == 0) {
            handle_ = {.offset = offset, .arrival = arrival, .length = length};
        } else if (handle_.count == transport::max_handle_frames ||
                   handle_.bytes + ByteCount{length} > most_bytes_ ||
                   (!continues_stride(offset, length, arrival) && !add_row(offset, length, arrival))) {
            return false;
        }
        ++handle_.count;
        handle_.bytes += length;
        return true;
    }

    /// Adds the leading frames that are as long as the last and fit the stride or table, and returns how
    /// many. Their offsets count from `start`, and they arrived with the last one.
    std::size_t add_alike(ByteCount start, std::span<const format::FrameSpan> frames) {
        const std::uint32_t length = handle_.length;
        if (handle_.count < 2 || length == 0 || (has_table() && last_row_.length != length)) {
            return 0;
        }
        const auto most = std::min<std::size_t>({frames.size(), transport::max_handle_frames - handle_.count,
                                                 (most_bytes_ - handle_.bytes) / length});
        std::uint32_t count = 0;
        if (has_table()) {
            std::byte* const rows =
                pool_.data() + handle_.offset + handle_.count * sizeof(transport::FrameEntry);
            for (const std::uint32_t delay = last_row_.delay; count < most && frames[count].length == length;
                 ++count) {
                store(rows + count * sizeof(transport::FrameEntry),
                      transport::FrameEntry{start + frames[count].offset, length, delay});
            }
            tables_.take(count * sizeof(transport::FrameEntry));
        } else {
            const std::uint32_t stride = handle_.stride;
            ByteCount next = handle_.offset + ByteCount{handle_.count} * stride - start;
            for (; count < most && frames[count].offset == next && frames[count].length == length; ++count) {
                next += stride;
            }
        }
        handle_.count += count;
        handle_.bytes += count * length;
        return count;
    }

    /// The handle so far, but for its numbers. The builder is empty after it.
    transport::Handle take() { return std::exchange(handle_, {}); }

private:
    bool continues_stride(ByteCount offset, std::uint32_t length, WallTime arrival) {
        if (has_table() || length != handle_.length || arrival != handle_.arrival) {
            return false;
        }
        if (handle_.count == 1) {
            handle_.stride = static_cast<std::uint32_t>(offset - handle_.offset);
        }
        return offset == handle_.offset + ByteCount{handle_.count} * handle_.stride;
    }

    bool add_row(ByteCount offset, std::uint32_t length, WallTime arrival) {
        if (arrival - handle_.arrival > most_delay_ || (!has_table() && handle_.count >= short_run)) {
            return false;
        }
        if (!has_table()) {
            const ByteCount first = std::exchange(handle_.offset, tables_.next());
            handle_.kind = transport::HandleKind::table;
            for (std::uint32_t row = 0; row < handle_.count; ++row) {
                write_row(row, {first + ByteCount{row} * handle_.stride, handle_.length, 0});
            }
        }
        write_row(handle_.count, {offset, length, static_cast<std::uint32_t>(arrival - handle_.arrival)});
        return true;
    }

    void write_row(std::uint32_t row, const transport::FrameEntry& entry) {
        store(pool_.data() + handle_.offset + row * sizeof entry, entry);
        tables_.take(sizeof entry);
        last_row_ = entry;
    }

    ByteSpan pool_;
    transport::FifoSpace& tables_;
    ByteCount most_bytes_;
    WallTime most_delay_;
    transport::Handle handle_;
    transport::FrameEntry last_row_{};
};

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

    /// Writes a source for the next commit. `state` may be null if only its progress has changed.
    void stage_source(std::size_t index, const format::SourceProgress& progress,
                      const format::SourceState* state);
    void commit(const ReadoutRecord& record, const Tally& tally);

private:
    template <class Value>
    class Copies;

    /// Returns what `part_of` takes from the committed state, brought up to date with the committed progress.
    template <class Part>
    auto read_source(std::size_t index, Part part_of) const;

    Checkpoint checkpoint_;
    transport::Handle* handles_;
    Copies<format::SourceProgress>* progress_;
    Copies<format::SourceState>* states_;
    std::size_t edges_;
};

/// Numbers a device's frames, commits them to the journal, and only then sends their handles. It
/// commits their outcomes in the same order, and only then lets their memory be used again. So a successor
/// can always send what is open once more, from the pool that it lies in.
class Publisher final : private transport::BatchListener {
public:
    /// `on_pool_done` hears of each earlier pool once nothing in it is open.
    Publisher(ProcessContext& process, const transport::LinkContext& links,
              std::function<void(std::uint32_t generation)> on_pool_done);

    const SharedMemory& pool() const { return *pool_; }
    Slots& slots() { return slots_; }
    transport::Outputs& outputs() { return outputs_; }
    /// The counts of the stream, and those of each source. The device keeps them up to date, and the next
    /// publish() commits them.
    format::StreamTotals& totals() { return totals_; }
    format::SourceTracker& tracker() { return tracker_; }
    const ReadoutRecord& committed() const { return record_; }
    const Tally& tally() const { return tally_; }

    /// Whether the device must take no input for now. One that dies again and again while its receivers are
    /// stuck would otherwise fill one pool after another.
    bool waits_for_old_pools() const { return pools_.size() > 2; }

    // For a device that commits a state of its own with its frames.

    /// Kept memory for a StreamTable.
    ByteSpan stream_memory() const;
    /// The state of the last commit, and where to write that of the next. They never overlap.
    ByteView committed_state() const { return state_memory(record_.state.commits).first(record_.state.size); }
    ByteSpan next_state() const { return state_memory(record_.state.commits + 1); }

    /// Whether that many frames may be added now. If not, publish() and completions make room.
    bool has_room(std::size_t frames);
    /// How many more frames the handle that is being filled takes.
    std::size_t handle_room() const { return transport::max_handle_frames - builder_.size(); }

    /// Numbers a frame that lies in the pool. The caller has counted it in tracker().
    void add(ByteView frame, WallTime arrival) { gather(frame, totals_.frames, arrival); }
    /// The same for the frames in `data`.
    void add(ByteView data, std::span<const format::FrameSpan> frames, WallTime arrival);

    /// Whether the window has room for that many handles, and for `frames` frames beside them.
    bool has_window_room(std::size_t handles, std::size_t frames) const;
    /// Adds an unframed note that lies in the pool.
    void add_unframed(ByteView note, transport::UnframedNeed need);
    /// Copies a note for every receiver, which gets it before the next frame. Returns false without room.
    bool add_own_note(ByteView note);
    /// Says that an unframed note is being filled, so that a publish() is due though no total has changed.
    void expect_unframed() { expects_unframed_ = true; }

    // For a stage that passes frames of other streams on, and has none of its own.

    /// Streams are known by their place in the order added.
    void add_passed_stream(const transport::StreamInfo& stream, std::uint64_t branch);
    void add_passed(std::uint16_t stream, std::uint64_t number, ByteView frame, WallTime arrival);
    /// Adds compressed frames that lie in the pool. `handle` says all but where they lie.
    void add_passed_packed(std::uint16_t stream, transport::Handle handle, ByteView bytes);
    /// Returns false when there is no room. Any stage may pass a tick.
    bool add_passed_note(std::uint16_t stream, transport::Handle handle, ByteView note);
    void set_passed_floor(std::uint16_t stream, std::uint64_t floor) { streams_[stream + 1U].floor = floor; }

    void close_handle();

    /// The serial below which all frames so far lie.
    std::uint64_t next_serial() const { return closed_ + (builder_.size() != 0 ? 1 : 0); }
    /// The serial below which all handles have completed.
    std::uint64_t completed_serial() const { return record_.oldest; }
    bool has_full_handle() const { return closed_ != record_.newest || handle_room() == 0; }
    bool has_unpublished() const {
        return expects_unframed_ || std::memcmp(&totals_, &record_.totals, sizeof totals_) != 0;
    }
    /// When publish() is next due to tell the receivers the totals, or to settle what is missing.
    Instant note_deadline() const { return std::min(totals_changed_ ? next_totals_ : never, next_settling_); }

    /// Commits all that was added, and sends it. A readout gives the place in the board's data that it has
    /// come up to, and any other device describes what it has written to next_state().
    void publish(const BoardPlace& place, const StateRecord& state = {});
    /// Publishes the end of the stream. Returns false, having done nothing, when there is no room for that
    /// yet.
    bool publish_end(const BoardPlace& place, const StateRecord& state = {});

    /// Takes completions, and sends what waits for credit. Returns whether anything moved. If the device is
    /// `orphaned`, no supervisor will bring an absent receiver back, so its frames are given up.
    bool poll(bool orphaned = false);
    /// Tells the receivers whether the stream is draining, and what the device says of itself. They also hear
    /// `starved` when the pool is short of room.
    void announce(bool starved, bool stalled, Instant time);

    /// Whether the end of the stream is committed.
    bool ended() const { return record_.totals.ended != 0; }
    bool all_complete() const { return record_.oldest == record_.newest; }
    /// Whether the stream has ended, and its receivers need nothing more. Call it until it returns true.
    bool finish(Instant time) { return ended() && all_complete() && outputs_.finish(time); }
    /// Whether over half of the slots, the tables or the window are waiting for completions.
    bool short_of_room() const;

private:
    using Pools = std::map<std::uint32_t, transport::Pool>;

    struct Stream {
        transport::StreamInfo info;
        std::uint64_t branch = 0;
        std::uint64_t floor = 0;
        HitCounter hits{info};
    };

    /// What only this process knows of an open handle.
    struct Open {
        std::uint64_t table_position = 0;
        Instant published{};
        bool done = false;
        std::vector<Outcome> outcomes;
    };

    void batch_done(const transport::Receipt& receipt, std::span<const Outcome> outcomes) override;
    void gather(ByteView frame, std::uint64_t number, WallTime arrival) {
        const auto offset = static_cast<ByteCount>(frame.data() - pool_->bytes().data());
        const auto length = static_cast<std::uint32_t>(frame.size());
        if (!builder_.add(offset, length, arrival)) {
            close_handle();
            builder_.add(offset, length, arrival);
        }
        next_number_ = number + 1;
        ++totals_.frames;
        totals_.bytes += length;
    }
    void append(transport::Handle handle, std::uint32_t stream);
    /// Takes room for a note behind the tables, if the window has room for it too.
    std::optional<ByteCount> take_note_room(ByteCount size);
    const std::shared_ptr<transport::Origin>& origin_of(const transport::Handle& handle);
    bool add_note(bool with_sources, const BoardPlace& place);
    void update_sources(Instant time);
    void commit_published(const BoardPlace& place, const StateRecord& state);
    ByteSpan state_memory(std::uint64_t commit) const;
    bool send_committed();
    void commit_completions();
    void drop_unused_pools();
    void drop_finished_pools();
    Pools::iterator drop_pool(Pools::iterator place);

    ProcessContext& process_;
    std::function<void(std::uint32_t)> on_pool_done_;
    transport::Pool pool_;
    /// By generation; the last is this process's.
    Pools pools_;
    /// The device's own, and then those that it passes on.
    std::vector<Stream> streams_;
    /// By Handle::origin.
    std::map<std::uint32_t, std::shared_ptr<transport::Origin>> origins_;
    Slots slots_;
    transport::FifoSpace tables_;
    HandleBuilder builder_;
    Journal journal_;
    format::SourceTracker tracker_;
    transport::Outputs outputs_;

    ReadoutRecord record_;
    Tally tally_;
    format::StreamTotals totals_;
    std::vector<Open> open_;
    /// Serials: record_.oldest <= sent_ <= record_.newest <= closed_.
    std::uint64_t sent_ = 0;
    std::uint64_t closed_ = 0;
    /// The stream of the handle being filled, and the number after its last frame.
    std::uint32_t filling_ = 0;
    std::uint64_t next_number_ = 0;
    bool expects_unframed_ = false;
    bool totals_changed_ = false;
    Instant next_totals_{};
    Instant next_settling_ = never;
};

}  // namespace weir::runtime
