#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/bytes.h"
#include "core/clock.h"

namespace weir::transport {

inline constexpr std::uint32_t max_handle_frames = 4096;

enum class HandleKind : std::uint32_t {
    /// `count` frames of `length` bytes, `stride` apart from `offset` on, which arrived together.
    uniform,
    /// `offset` points to `count` FrameEntry records.
    table,
    /// No frames: `bytes` bytes at `offset` that tell of the stream itself. `first` is the note's serial.
    /// One with no bytes is a tick: it only says that the sender has got as far as `arrival`.
    note,
    /// `count` frames compressed together into `bytes` bytes at `offset`, by the codec in `stride`. `length`
    /// is that of
    /// the longest. Only a recording's reader takes them apart.
    packed,
};

/// The `length` of a note that carries what a board sent besides its frames. Other notes have 0 there.
enum class UnframedNeed : std::uint32_t {
    /// Padding and borders, which mean nothing without the stream's frames.
    with_frames = 1,
    /// It has data that fits no frame, which must be stored also where frames are made into other ones.
    always = 2,
};

/// One row of a frame table, in the pool.
struct FrameEntry {
    std::uint64_t offset;
    std::uint32_t length;
    /// Nanoseconds from the handle's `arrival` to this frame's.
    std::uint32_t delay;
};
static_assert(sizeof(FrameEntry) == 16);

/// Names a run of frames with consecutive numbers, in one pool.
struct Handle {
    /// The number of the first frame in its stream.
    std::uint64_t first = 0;
    /// Every frame of the stream below this number has completed, and will not be sent again.
    std::uint64_t floor = 0;
    std::uint64_t offset = 0;
    WallTime arrival = 0;
    /// The sum of the frames' lengths.
    std::uint32_t bytes = 0;
    std::uint32_t count = 0;
    std::uint32_t length = 0;
    std::uint32_t stride = 0;
    /// Which of the link's attached origins has the pool and the stream.
    std::uint32_t origin = 0;
    HandleKind kind = HandleKind::uniform;
};
static_assert(sizeof(Handle) == 56 && offsetof(Handle, bytes) == 32 && offsetof(Handle, kind) == 52);

/// Whether all that the handle itself points to lies in a pool of that size.
constexpr bool fits(const Handle& handle, std::uint64_t pool_size) {
    if (handle.offset > pool_size || handle.count > max_handle_frames) {
        return false;
    }
    const std::uint64_t room = pool_size - handle.offset;
    const std::uint64_t count = handle.count;
    switch (handle.kind) {
        case HandleKind::uniform:
            return count != 0 && (count - 1) * handle.stride + handle.length <= room &&
                   count * handle.length == handle.bytes;
        case HandleKind::table:
            return count != 0 && count * sizeof(FrameEntry) <= room;
        case HandleKind::note:
            return count == 0 && handle.bytes <= room;
        case HandleKind::packed:
            return count != 0 && handle.bytes <= room;
    }
    return false;
}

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

}  // namespace weir::transport
