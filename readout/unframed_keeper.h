#pragma once

#include "format/unframed.h"
#include "readout/plan.h"
#include "runtime/output/publisher.h"

namespace weir::readout {

/// Copies what fits no frame into unframed notes, and gives those to the publisher. The notes lie in slots of
/// the pool, so a readout with a wrong format rides out a slow receiver as one with the right format does.
///
/// Nothing here waits or commits. The caller first makes sure of the room, and then adds pieces, counts them
/// and moves its place on. One commit then covers all of that, so a successor adds no piece twice.
class UnframedKeeper {
public:
    /// `notes` counts the stream's unframed notes. The caller commits it.
    UnframedKeeper(const ReadoutPlan& plan, runtime::Publisher& publisher, std::uint64_t& notes)
        : slot_size_(plan.slot_size), publisher_(publisher), notes_(notes) {}

    /// The most room that so many pieces take, if they have `bytes` in all.
    static ByteCount room_for(std::size_t pieces, ByteCount bytes);

    /// Whether an idle pool would have that much room, however many slots the driver has borrowed.
    bool can_hold(ByteCount room) const { return room <= (runtime::reserved_slots - 1) * slot_size_; }
    bool fits_slot(ByteCount room) const { return room <= slot_.size() - filled_; }
    /// Whether pieces of that much room may be added now, and `frames` frames beside them. If not, publishing
    /// and completions make room.
    bool has_room(ByteCount room, std::size_t frames);

    /// `head` gives the piece's place, kind and flags.
    void add(format::UnframedHead head, ByteView data);
    /// Adds all of `data` that lies outside `frames`: the padding that `framer` gives each frame, and the
    /// rest as `head.kind`. The first `padding` bytes are those of an earlier frame. `head.frame` is the
    /// number of the first frame. That makes at most two pieces for each frame, and two more.
    void add_between(format::UnframedHead head, ByteView data, std::span<const format::FrameSpan> frames,
                     std::size_t padding, const format::Framer& framer);
    /// Notes that the `frames` frames from `first` on came in one datagram. It counts as one piece.
    void add_borders(std::uint64_t first, std::uint32_t frames, WallTime arrival);

    /// Hands the open note to the publisher. Call it before each commit.
    void close_note();
    /// Closes the note and gives up the slot.
    void release_slot();

    bool has_slot() const { return !slot_.empty(); }
    /// The bytes of the notes that were filled since the last call of published().
    ByteCount unpublished() const { return unpublished_; }
    void published() { unpublished_ = 0; }

private:
    /// Opens a note if need be. Returns how many bytes of data a piece can have in it.
    std::size_t make_room();
    std::size_t room_in_note() const;

    std::size_t slot_size_;
    runtime::Publisher& publisher_;
    std::uint64_t& notes_;

    ByteSpan slot_;
    /// Offsets in the slot: the open note is from `note_` up to `filled_`.
    std::size_t note_ = 0;
    std::size_t filled_ = 0;
    /// Where the open note's last piece starts.
    std::size_t last_piece_ = 0;
    transport::UnframedNeed need_ = transport::UnframedNeed::with_frames;
    ByteCount unpublished_ = 0;
};

}  // namespace weir::readout
