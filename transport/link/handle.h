#pragma once

#include <cstddef>
#include <cstdint>

#include "core/clock.h"

namespace weir {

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

}  // namespace weir
