#pragma once

#include "format/guess/sample.h"

namespace weir::format::guess {

/// For each frame, the index of the one before it from the same source, or -1.
using Predecessors = std::vector<std::int32_t>;

struct GuessedCounter {
    /// The bits that the sample has shown to count, and the field that they most likely belong to.
    Bits proven;
    Bits field;
    std::uint64_t step = 1;
    /// 0 if the counter uses its field's whole range.
    std::uint64_t modulus = 0;
    /// Whether the sample shows where it wraps.
    bool has_wrapped = false;
    /// Whether the bits below it in its byte change, as they would if it were only the top of a clock.
    bool may_top_a_number = false;

    /// The fields that tell apart sources with counters of their own.
    std::vector<Bits> source;
    bool is_by_sender = false;
    std::size_t sources = 1;
    /// Whether a source ever comes back after another.
    bool is_interleaved = false;

    /// The frames that follow another of their source, and those of them that have the next number.
    std::size_t pairs = 0;
    std::size_t hits = 0;
    /// The numbers that it leaves out, with a long gap counted as a short one.
    std::size_t passed_over = 0;
    /// The bits that it saves, less those that state it.
    double bits = 0;
};

Predecessors predecessors(Frames frames, std::span<const Bits> source, bool by_sender);

/// Finds the counter and the source together, since neither shows without the other. It looks between the
/// offsets `from` and `to`, at 64 bytes at most, and keeps clear of the field `taken`.
std::optional<GuessedCounter> find_counter(Frames frames, Offset from, Offset to,
                                           const std::optional<Bits>& taken);

}  // namespace weir::format::guess
