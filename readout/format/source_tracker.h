#pragma once

#include <vector>

#include "core/source_counts.h"
#include "readout/format/format.h"

namespace weir {

/// All that is known of one source. Trivially copyable, so that a readout can commit it.
struct SourceState {
    SourceCounts counts;
};

/// A jump in one source's counter. This layout is stored.
struct Gap {
    /// The stream's number of the frame that showed the jump.
    std::uint64_t frame;
    /// The first counter value that was passed over.
    std::uint64_t sequence;
    /// How many frames were passed over. Some may still arrive late.
    std::uint64_t count;
    /// The source's position in SourceTracker::sources().
    std::uint32_t source;
    std::uint32_t reserved;
};
static_assert(sizeof(Gap) == 32);

/// Counts frames by source, and those that are missing, repeated or out of order. One thread uses it.
class SourceTracker {
public:
    /// gaps() holds at most this many. Later ones are still counted.
    static constexpr std::size_t max_gaps = 4096;

    explicit SourceTracker(const Format& format);

    /// Counts a frame that the framer found. `number` is its number in the stream.
    void count(ByteView frame, std::uint64_t number, WallTime arrival);

    /// The stream has ended, so every missing frame is missing for good.
    void finish();

    /// In order of first appearance; at most max_sources + 1.
    std::span<const SourceState> sources() const;

    /// The positions of the sources that changed since forget_changes(), each once.
    std::span<const std::uint32_t> changed() const;
    void forget_changes();

    /// The gaps seen since forget_gaps().
    std::span<const Gap> gaps() const;
    void forget_gaps();

    /// Goes on from another tracker's sources(). Call it before count().
    void restore(std::span<const SourceState> sources);
};

}  // namespace weir
