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
    /// A note, which has no frames: `bytes` bytes at `offset` that describe the stream. `first` is its serial
    /// number. An empty note is a tick, which only says that the sender has reached the time `arrival`.
    note,
    /// `count` frames compressed together into `bytes` bytes at `offset`. The low byte of `stride` is the
    /// codec, the rest counts hits, and `length` is the longest frame's. Only a recording's reader unpacks.
    packed,
};

/// The `length` field of a note that carries a board's bytes outside any frame. In other notes it is 0.
enum class UnframedNeed : std::uint32_t {
    /// Padding and borders, which mean nothing without the stream's frames.
    with_frames = 1,
    /// Data that fits no frame. It must be stored even where a stage turns the frames into other frames.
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

/// Refers to a range of consecutively numbered frames in one pool.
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
    /// Identifies the attached Origin that has the pool and the stream.
    std::uint32_t origin = 0;
    HandleKind kind = HandleKind::uniform;
};
static_assert(sizeof(Handle) == 56 && offsetof(Handle, bytes) == 32 && offsetof(Handle, kind) == 52);

/// Whether the memory that the handle points to lies inside the pool. A table's rows are not checked.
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

/// Identifies a batch that a device has received and not yet completed.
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
    /// Distinguishes copies of a stream that reach one device through different lanes. A key that arrives
    /// twice on the same branch is a resend.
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

    /// Whether this note carries raw bytes from the board: see format/unframed.h. Like a frame, such a note
    /// goes to one receiver of a lane, and no later note replaces it.
    bool is_unframed() const { return is_note() && handle_.length != 0; }
    bool is_always_needed() const {
        return is_note() && handle_.length == static_cast<std::uint32_t>(UnframedNeed::always);
    }

    bool is_tick() const { return is_note() && handle_.bytes == 0; }
    /// A tick with this batch's arrival time.
    Batch tick() const {
        return {*stream_, branch_, pool_, {.arrival = handle_.arrival, .kind = HandleKind::note}};
    }

    bool is_packed() const { return handle_.kind == HandleKind::packed; }
    ByteView packed() const { return note(); }

    /// The `count` frames from `index` on. `count` must not be 0, and a packed batch cannot be split.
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
