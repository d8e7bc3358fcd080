#pragma once

#include "core/containers.h"
#include "format/framer.h"
#include "readout/context_keeper.h"
#include "readout/plan.h"
#include "readout/resume_tracker.h"
#include "readout/unframed_keeper.h"
#include "runtime/output/publisher.h"

namespace weir::readout {

/// Finds the frames in what a driver delivers, counts them by source, and gives them to the publisher. All
/// else that the board sent goes there too, through the UnframedKeeper, and so do the contexts.
///
/// It fills one slot at a time. The bytes of a stream that are not a whole frame yet, the tail, are always at
/// the end of what that slot holds, and move along when the next slot is begun.
///
/// It never waits. When room runs out it is blocked: it sets the rest of the driver's data aside, and the
/// readout's loop calls take_deferred() instead of the driver until that data has been taken.
class PoolIntake final : public Intake {
public:
    /// The moments at which publish_if_due() decides whether to publish.
    enum class Occasion {
        /// A handle may be full.
        frames_added,
        /// The latency may be over.
        board_polled,
        /// A slot ends, a pause begins or ends, or the pool is full. Only published frames can make room.
        boundary,
    };

    PoolIntake(const ReadoutPlan& plan, runtime::Publisher& publisher,
               std::optional<std::uint64_t> frame_limit, bool deterministic);

    ByteSpan room(std::size_t least) override;
    ByteSpan borrow() override;
    void give_back(ByteSpan slot) override;
    void deliver(std::span<const Piece> pieces) override;
    void mark(const runtime::DriverCursor& mark) override { keeper_.mark(mark); }
    Progress progress() const override { return {keeper_.received(), publisher_.committed().place.units}; }
    void publish() override;
    std::uint64_t wanted() const override {
        return frames_left() - std::min(frames_left(), deferred_frames_);
    }
    bool blocked() const override { return blocked_; }
    std::uint64_t numbered() const override { return publisher_.totals().frames; }
    std::uint64_t completed() const override { return publisher_.committed().floor; }
    ByteView stream_header() override { return context_ ? context_->header() : ByteView(); }
    ByteSpan pool() const override { return publisher_.pool().bytes(); }
    std::size_t slot_size() const override { return plan_.slot_size; }

    /// Goes on with the data that was set aside. Returns whether all of it has been taken.
    bool take_deferred();

    /// Returns whether it has published. Only Occasion::board_polled needs the time.
    bool publish_if_due(Occasion occasion, Instant time = {});
    /// When Occasion::board_polled next has something to publish.
    Instant publish_deadline() const;

    /// The board has ended, and nothing is deferred. If the run was `stopped`, the frame that the board had
    /// begun is not part of it, and so is no damage to count.
    void end_input(bool stopped);
    /// Then deals with the tail, and publishes the end of the stream. Returns false while it lacks the room.
    bool publish_end();

    /// Call it before end_input(), if the stream goes on after the run. It takes away the bytes that follow
    /// the run's last frame. It returns nothing if another run could not find its first frame from there.
    std::optional<std::vector<std::byte>> take_rest();

    std::string_view header_flaw() const { return framer_.header_flaw(); }
    std::uint64_t framer_state() const { return framer_.state(); }
    /// The encoded context of the next frame, or no bytes if the format needs none.
    std::vector<std::byte> context() const;
    /// Goes on in the stream that an earlier run has left with that context, and commits it. Without that
    /// run's framer state, some of the stream may lie between the two.
    void inherit(ByteView context, std::optional<std::uint64_t> framer_state);
    /// Counts a break in the board's data.
    void interrupt();

    /// While there is a counter, the frames in datagrams are only counted there, once that is committed.
    void ignore_into(Counter* counter) { ignored_ = counter; }

    /// The slots that hold nothing which is still needed.
    std::size_t free_slots() const;

private:
    struct Deferred {
        Piece piece;
        /// Where its data is in `copies_`, until `piece` points there.
        std::optional<std::size_t> copy;
    };

    struct ScanStart {
        std::uint64_t framer_state;
        std::size_t padding_due;
        bool is_between_frames;
    };

    std::uint64_t frames_left() const { return limit_ - numbered(); }
    bool has_unpublished() const {
        return publisher_.has_unpublished() || keeper_.ignored() != publisher_.committed().place.ignored;
    }
    bool is_due(Occasion occasion, Instant time) const;

    void take_or_defer(Piece& piece);
    /// Returns false if the intake gets blocked. `piece` is then what is left to take.
    bool take(Piece& piece);
    /// Takes together the leading datagrams that lie in the pool and are one frame each. Returns how many.
    std::size_t take_datagrams(std::span<const Piece> pieces);
    /// Counts the first `count` frames of `found_`, which lie in `data`, and gives them to the publisher.
    void add_found(ByteView data, std::size_t count, WallTime arrival);
    /// Returns the bytes that are left when the intake gets blocked.
    ByteView take_stream(ByteView data, WallTime arrival, format::Ending ending);
    void take_in_slot(ByteView data, WallTime arrival, format::Ending ending);
    void take_whole(const Piece& piece);
    /// Takes the frames in `split_`.
    void take_frames(const Piece& piece);
    /// Keeps a piece that has no frame, and adds `amount` to `count`. If it cannot be kept, it counts as
    /// dropped.
    void take_unframed(const Piece& piece, format::UnframedKind kind, std::uint64_t& count,
                       std::uint64_t amount);
    /// Takes a piece of the kind `header` or `context`.
    void take_opening(const Piece& piece);
    void note_gap();
    void break_stream(WallTime arrival);
    /// Whether the recording must be told who sent this piece.
    bool has_new_sender(const Piece& piece) const {
        return piece.sender != noted_sender_ && tracker_.is_one_of_several(piece.sender);
    }

    /// Finds the frames at the front of `data`, which lies in the pool, and returns the rest.
    ByteView scan(ByteView data, WallTime arrival, format::Ending ending);
    /// Keeps what a scan of `data` has consumed besides its frames. `before` is where the scan started.
    /// Returns false, with the framer back at that place, if the scan must be repeated.
    bool keep_unframed(ByteView data, const format::Framer::Scan& result, ScanStart before, WallTime arrival,
                       format::Ending ending);
    /// Sends the context that must precede a scan's frames. Returns false if the scan must be repeated, since
    /// that has taken room or found none, or since only the first `most` frames may be taken together.
    bool prepare_context(ByteView data, const format::Framer::Scan& result, ScanStart before,
                         std::size_t& most);
    void scan_tail(WallTime arrival, format::Ending ending);
    /// Copies the front of `data` behind the tail. Returns how many bytes found room.
    std::size_t append(ByteView data);
    /// Where a datagram or frame lies in the pool, after a copy if need be. Null when there is no room for it
    /// and for `unframed` more.
    const std::byte* place_whole(ByteView data, ByteCount unframed);
    /// The same for the frames in `split_`. Returns false without room for it and for them.
    bool send_due_context();
    bool has_unframed_room(ByteCount room, std::size_t frames);
    /// The place to commit. It closes the open unframed note, which belongs to the same commit.
    runtime::BoardPlace close_place();
    runtime::StateRecord save_context() { return context_ ? context_->save() : runtime::StateRecord(); }

    const ReadoutPlan& plan_;
    runtime::Publisher& publisher_;
    format::SourceTracker& tracker_;
    std::uint64_t limit_;
    bool deterministic_;
    format::Framer framer_;
    ResumeTracker keeper_;
    runtime::InputCounts counts_;
    UnframedKeeper unframed_;
    /// Nothing for a format with neither a stream header nor state.
    std::optional<ContextKeeper> context_;
    std::array<format::FrameSpan, 512> found_{};
    std::vector<format::FrameSpan> split_;

    ByteSpan slot_;
    /// Offsets in the slot: the tail is from `tail_` up to `filled_`.
    std::size_t tail_ = 0;
    std::size_t filled_ = 0;
    /// What followed the last frame that the run wanted.
    ByteView unwanted_;
    WallTime last_arrival_ = 0;
    /// The last that was noted since the last commit. Each commit says it anew, so that a file can stand
    /// alone.
    IpAddress noted_sender_;
    IpAddress noted_malformed_sender_;
    /// The tail is the start of a frame that the end of the run has cut.
    bool cut_by_stop_ = false;
    std::size_t borrowed_ = 0;
    Counter* ignored_ = nullptr;
    Instant unpublished_since_ = never;

    bool blocked_ = false;
    Queue<Deferred> deferred_;
    std::vector<std::byte> copies_;
    std::uint64_t deferred_frames_ = 0;
    /// The first deferred piece is the rest of one that was taken in part.
    bool inside_piece_ = false;
};

}  // namespace weir::readout
