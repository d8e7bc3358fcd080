#pragma once

#include "format/guess/chains.h"
#include "format/guess/clock.h"

namespace weir::format::guess {

/// All that the data shows of its frames. Offsets count from the start of a frame.
struct Structure {
    std::vector<SeenFrame> frames;
    /// Nothing if each datagram is one frame, and does not state its length.
    std::optional<GuessedLength> length;
    /// Whether the datagrams, or the file's start or end, confirm where frames start.
    bool is_aligned = true;

    /// A field that equals a fixed length, and so may state it.
    std::optional<GuessedLength> stated_length;

    std::optional<GuessedCounter> counter;
    std::optional<GuessedClock> clock;
    /// It is empty if there is none.
    ByteView magic;
    Offset magic_offset = 0;

    /// The bytes of a raw stream before its first frame.
    std::size_t lead = 0;
    std::size_t shortest = 0;
    std::size_t longest = 0;

    bool has_length_field() const { return length && length->field; }
};

/// Only a field that changes in more than one byte shows its byte order.
bool shows_order(Frames frames, const Bits& field);

/// Whether the bytes can stand between double quotes as they are.
bool is_plain_text(ByteView bytes);

/// `datagrams` lie in `sample`, and are empty for a raw stream. The result points into `sample`.
std::optional<Structure> find_structure(const Sample& sample, Frames datagrams);

}  // namespace weir::format::guess
