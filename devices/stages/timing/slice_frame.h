#pragma once

#include "devices/stages/timing/epochs.h"
#include "runtime/holding_stage.h"

namespace weir::devices {

/// The start of a time slice. docs/reference/layouts.md describes the layout.
struct SliceHead {
    std::array<char, 4> magic = {'W', 'S', 'L', 'C'};
    std::uint32_t length = 0;
    std::int64_t index = 0;
    std::int64_t width = 0;
    std::uint32_t frames = 0;
    std::uint32_t piece = 0;
};
static_assert(sizeof(SliceHead) == 32 && offsetof(SliceHead, index) == 8 && offsetof(SliceHead, piece) == 28);

/// One for each frame follows the head.
struct SliceRow {
    std::uint64_t number;
    Moment time;
    std::uint32_t offset;
    std::uint32_t length;
    std::uint32_t readout;
    /// The same in every row, as the head has no room for it.
    Epoch epoch;
};
static_assert(sizeof(SliceRow) == 32 && offsetof(SliceRow, offset) == 16);

/// The start of an event. docs/reference/layouts.md describes the layout.
struct EventHead {
    std::array<char, 4> magic = {'W', 'E', 'V', 'T'};
    std::uint32_t length = 0;
    std::int64_t index = 0;
    std::int64_t width = 0;
    std::uint64_t start = 0;
    std::uint32_t slices = 0;
    std::uint32_t piece = 0;
    std::uint32_t missing = 0;
    std::uint32_t more = 0;
};
static_assert(sizeof(EventHead) == 48 && offsetof(EventHead, start) == 24 && offsetof(EventHead, more) == 44);

/// One for each slice follows the head.
struct EventRow {
    std::uint64_t stream;
    std::uint64_t number;
    std::uint32_t offset;
    std::uint32_t length;
    std::uint32_t node_offset;
    std::uint32_t node_length;
};
static_assert(sizeof(EventRow) == 32 && offsetof(EventRow, offset) == 16);

/// The time range of a slice or an event.
struct SliceMark {
    Moment start = 0;
    Moment width = 0;
    /// The epoch as the slicer numbered it. An event has that of its first slice.
    Epoch epoch = 0;
};

/// Nothing if the frame is neither a slice nor an event.
std::optional<SliceMark> read_slice_mark(ByteView frame);
/// Whether the frames of this format are slices or events.
bool holds_slices(const format::Format& format);

}  // namespace weir::devices
