#pragma once

#include <deque>
#include <map>
#include <tuple>

#include "runtime/holding_stage.h"
#include "runtime/output/commit_record.h"

namespace weir::runtime {

/// The streams that a device has seen, in memory that outlives its process. It only grows, so a commit need
/// hold no more than its size.
class StreamTable {
public:
    /// Goes on from the first `size` streams in `memory`.
    StreamTable(ByteSpan memory, std::size_t size);

    const std::deque<HeldStream>& all() const { return streams_; }
    /// The stream's place in all(), where it is added if it is new. Throws when there is no room, or its
    /// format cannot be read.
    std::uint16_t place_of(const transport::StreamInfo& info, std::uint64_t branch, bool side);

private:
    void add(HeldStream stream);

    ByteSpan free_;
    std::deque<HeldStream> streams_;
    std::map<std::tuple<std::uint64_t, std::uint64_t, bool>, std::uint16_t> places_;
};

/// The frames that a holding stage keeps, and their streams, in memory that outlives its process. Frames lie
/// in a ring in the order taken. One that is let go is only marked, with the number of the commit that is to
/// make that true.
class FrameStore {
public:
    using Bounds = StoreBounds;

    /// The ring's room that is sure to take a handle of `bytes`.
    static constexpr ByteCount room_for(ByteCount bytes) {
        return 2 * bytes + (transport::max_handle_frames + 2) * (sizeof(HeldFrame) + 8);
    }

    /// Goes on from `bounds`, as of commit number `commit`.
    FrameStore(ByteSpan streams, ByteSpan ring, const Bounds& bounds, std::uint64_t commit);

    const std::deque<HeldStream>& streams() const { return streams_.all(); }
    /// See StreamTable::place_of().
    std::uint16_t stream_of(const transport::Batch& batch, bool side);

    /// Room that was free as of the last commit.
    ByteCount free() const { return ring_.size() - (bounds_.head - committed_tail_); }

    /// Whether add() has room for a frame of this size.
    bool fits(ByteCount size) const;
    /// Whether the next commit will free room.
    bool awaits_commit() const { return committed_tail_ != bounds_.tail; }
    /// There must be room.
    const HeldFrame& add(const HeldFrame& head, ByteView bytes);
    void release(const HeldFrame& frame) const { const_cast<HeldFrame&>(frame).released = commit_ + 1; }

    /// The first frame that is still kept, or null. On the way there it passes each released one to
    /// `on_passed`.
    template <class OnPassed>
    const HeldFrame* oldest(OnPassed on_passed) {
        for (; bounds_.tail != bounds_.head; bounds_.tail = after(bounds_.tail)) {
            if (const HeldFrame* frame = at(bounds_.tail); frame != nullptr && frame->released == 0) {
                return frame;
            } else if (frame != nullptr) {
                on_passed(*frame);
            }
        }
        return nullptr;
    }

    /// Visits the frames that are kept, oldest first.
    template <class Visit>
    void for_each(Visit visit) {
        for (std::uint64_t position = bounds_.tail; position != bounds_.head; position = after(position)) {
            if (HeldFrame* frame = at(position); frame != nullptr && frame->released == 0) {
                visit(*frame);
            }
        }
    }

    /// The position of the first frame from `position` up to `end` that is still kept; or one at or past
    /// `end`.
    std::uint64_t first_kept(std::uint64_t position, std::uint64_t end) const;

    const Bounds& bounds() const { return bounds_; }
    /// bounds() have been committed, so the room before their tail may be used again.
    void committed();

    ByteCount size() const { return ring_.size(); }
    std::uint64_t position_of(const HeldFrame& frame) const;
    /// Null for the filler before the wrap.
    HeldFrame* at(std::uint64_t position) const;
    std::uint64_t after(std::uint64_t position) const;

private:
    ByteSpan ring_;
    Bounds bounds_;
    std::uint64_t committed_tail_;
    std::uint64_t commit_;
    StreamTable streams_;
};

}  // namespace weir::runtime
