#pragma once

#include <map>

#include "devices/loop/launch.h"
#include "devices/readout/handle_builder.h"
#include "devices/readout/journal.h"
#include "devices/readout/slots.h"
#include "transport/outputs.h"

namespace weir {

/// Numbers and counts a readout's frames, commits them to the journal, and only then sends their handles. It
/// commits their outcomes in the same order, and only then lets their memory be used again. So a successor
/// can always send what is open once more, from the pool that it lies in.
class Publisher final : private JobListener {
public:
    /// `on_pool_done` hears of each earlier pool once nothing in it is open.
    Publisher(Launch& launch, const Wiring& wiring,
              std::function<void(std::uint32_t generation)> on_pool_done);

    const SharedMemory& pool() const { return *pool_; }
    Slots& slots() { return slots_; }
    Outputs& outputs() { return outputs_; }
    /// Counts that take effect with the next publish().
    StreamTotals& totals() { return totals_; }
    const ReadoutRecord& committed() const { return record_; }
    std::size_t earlier_pools() const { return origins_.size() - 1; }

    /// Whether that many frames may be added now. If not, publish() and completions make room.
    bool has_room(std::size_t frames);
    /// How many more frames the handle that is being filled takes.
    std::size_t handle_room() const { return max_handle_frames - builder_.size(); }

    /// Numbers a frame that lies in the pool.
    void add(ByteView frame, WallTime arrival) {
        tracker_.count(frame, totals_.frames, arrival);
        const auto offset = static_cast<ByteCount>(frame.data() - pool_->bytes().data());
        const auto length = static_cast<std::uint32_t>(frame.size());
        if (!builder_.add(offset, length, arrival)) {
            close_handle();
            builder_.add(offset, length, arrival);
        }
        ++totals_.frames;
        totals_.bytes += length;
    }

    /// Counts a frame for its source, so that it does not read as missing, but gives it no number.
    void pass_over(ByteView frame, WallTime arrival) { tracker_.count(frame, totals_.frames, arrival); }

    /// The serial below which all frames so far lie.
    std::uint64_t next_serial() const { return closed_ + (builder_.size() != 0 ? 1 : 0); }
    bool has_full_handle() const { return closed_ != record_.newest || handle_room() == 0; }
    bool has_unpublished() const { return std::memcmp(&totals_, &record_.totals, sizeof totals_) != 0; }
    /// When publish() is next due to tell the receivers the totals.
    Instant note_deadline() const { return totals_changed_ ? next_totals_ : never; }

    /// Commits all that was added, with the place in the board's data that it came up to, and sends it.
    void publish(const BoardPlace& place);
    /// Publishes the end of the stream. Returns false, having done nothing, when there is no room for that
    /// yet.
    bool publish_end(const BoardPlace& place);

    /// Takes completions, and sends what waits for credit. Returns whether anything moved.
    bool poll();

    bool all_complete() const { return record_.oldest == record_.newest; }
    /// Whether over half of the slots, the tables or the window are waiting for completions.
    bool short_of_room() const;

private:
    using Origins = std::map<std::uint32_t, std::shared_ptr<Origin>>;

    /// What only this process knows of an open handle.
    struct Open {
        std::uint64_t table_position = 0;
        bool done = false;
        std::vector<Outcome> outcomes;
    };

    void job_done(const Receipt& receipt, std::span<const Outcome> outcomes) override;
    void append(Handle handle);
    void close_handle();
    bool add_note(bool with_sources);
    void commit_published(const BoardPlace& place);
    bool send_committed();
    void commit_completions();
    void drop_unused_pools();
    void drop_finished_pools();
    Origins::iterator drop_pool(Origins::iterator place);

    Launch& launch_;
    std::function<void(std::uint32_t)> on_pool_done_;
    Pool pool_;
    /// By generation; the last is this process's.
    Origins origins_;
    Slots slots_;
    FifoSpace tables_;
    HandleBuilder builder_;
    SourceTracker tracker_;
    Journal journal_;
    Outputs outputs_;

    ReadoutRecord record_;
    Tally tally_;
    StreamTotals totals_;
    std::vector<Open> open_;
    /// Serials: record_.oldest <= sent_ <= record_.newest <= closed_.
    std::uint64_t sent_ = 0;
    std::uint64_t closed_ = 0;
    bool totals_changed_ = false;
    Instant next_totals_{};
};

}  // namespace weir
