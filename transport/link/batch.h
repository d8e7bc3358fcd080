#pragma once

#include <string>

#include "core/bytes.h"
#include "transport/link/handle.h"

namespace weir {

/// One producer's frames in one run.
struct StreamInfo {
    /// Random. A frame's key is (id, number).
    std::uint64_t id = 0;
    std::string node;
    /// The readout's name.
    std::string device;
    /// The frame format's description as JSON, with no preset left in it.
    std::string format;
    /// The stage that last rewrote the readout's frames, or empty.
    std::string stage;
};

/// Stands for a batch that a device has taken and not yet completed.
struct Receipt {
    std::uint64_t link = 0;
    std::uint32_t ticket = 0;
    std::uint32_t count = 0;
    std::uint32_t stamp = 0;
};

/// A receiver's view of one handle. It owns nothing, and is valid only during the call that it is passed to.
class Batch {
public:
    /// `handle` must fit `pool`.
    Batch(const StreamInfo& stream, std::uint64_t branch, ByteView pool, const Handle& handle)
        : stream_(&stream), branch_(branch), pool_(pool), handle_(handle) {}

    const StreamInfo& stream() const { return *stream_; }
    /// Tells apart the copies of a stream that reach one device by different lanes. A key that comes twice on
    /// one branch is a resend.
    std::uint64_t branch() const { return branch_; }
    const Handle& handle() const { return handle_; }

    /// The number of frames; 0 for a note.
    std::uint32_t size() const { return handle_.count; }
    /// Frame i has the number first() + i.
    std::uint64_t first() const { return handle_.first; }
    std::uint64_t floor() const { return handle_.floor; }
    ByteCount bytes() const { return handle_.bytes; }

    /// Empty if a table's row points outside the pool, or the batch is packed.
    ByteView frame(std::uint32_t index) const {
        if (handle_.kind == HandleKind::uniform) {
            return pool_.subspan(handle_.offset + std::uint64_t{index} * handle_.stride, handle_.length);
        }
        if (handle_.kind != HandleKind::table) {
            return {};
        }
        const FrameEntry row = entry(index);
        const bool inside = row.offset <= pool_.size() && row.length <= pool_.size() - row.offset;
        return inside ? pool_.subspan(row.offset, row.length) : ByteView();
    }

    WallTime arrival(std::uint32_t index) const {
        return handle_.arrival + (handle_.kind == HandleKind::table ? entry(index).delay : 0);
    }

    bool is_note() const { return handle_.kind == HandleKind::note; }
    ByteView note() const { return pool_.subspan(handle_.offset, handle_.bytes); }

    /// A note with bytes of the board: see format/unframed.h. Like a frame, it is data that one receiver of
    /// a lane gets, and that no later note replaces.
    bool is_unframed() const { return is_note() && handle_.length != 0; }
    bool is_always_needed() const {
        return is_note() && handle_.length == static_cast<std::uint32_t>(UnframedNeed::always);
    }

    bool is_tick() const { return is_note() && handle_.bytes == 0; }
    /// A tick that stands for this batch.
    Batch tick() const {
        return {*stream_, branch_, pool_, {.arrival = handle_.arrival, .kind = HandleKind::note}};
    }

    bool is_packed() const { return handle_.kind == HandleKind::packed; }
    ByteView packed() const { return note(); }

    /// The `count` frames from `index` on; at least one, and of a packed batch all.
    Batch slice(std::uint32_t index, std::uint32_t count) const;

private:
    FrameEntry entry(std::uint32_t index) const {
        return load<FrameEntry>(pool_.data() + handle_.offset + index * sizeof(FrameEntry));
    }

    const StreamInfo* stream_;
    std::uint64_t branch_;
    ByteView pool_;
    Handle handle_;
};

}  // namespace weir
