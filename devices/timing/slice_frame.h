#pragma once

#include "devices/timing/time_axis.h"

namespace weir {

/// The start of a time slice. docs/slicer.md describes the layout.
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
    std::uint32_t zero;
};
static_assert(sizeof(SliceRow) == 32 && offsetof(SliceRow, offset) == 16);

struct SliceEntry {
    Moment moment;
    std::uint32_t readout;
    const Kept* frame;

    /// The order in a slice: by time, readout and number.
    bool operator<(const SliceEntry& other) const {
        return std::tie(moment, readout, frame->number) <
               std::tie(other.moment, other.readout, other.frame->number);
    }
};

/// Fills `out`, which has just the room. `head` needs its index, width and piece.
void write_slice(ByteSpan out, SliceHead head, std::span<const SliceEntry> entries);

/// One entry of `upstream` for each name, in the order of a slice's `readouts`.
std::vector<const Upstream*> slice_readouts(std::span<const Upstream> upstream);

/// Its `time` is the slice's start.
Format slice_format(Duration width, ByteCount longest, std::span<const Upstream> upstream);

}  // namespace weir
