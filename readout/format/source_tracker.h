#pragma once

#include <array>
#include <vector>

#include "core/source_counts.h"
#include "readout/format/framer.h"

namespace weir {

/// All that is known of one source. Trivially copyable, so that a readout can commit it.
struct SourceState {
    static constexpr std::size_t max_window = 1024;

    SourceCounts counts;
    std::uint64_t expected = 0;
    /// How many of the numbers before `expected` are marked.
    std::uint16_t marked = 0;
    /// How many bits of `missing` are set.
    std::uint16_t awaited = 0;
    /// The bit of `missing` that stands for `expected`. It need not move while no bit is set.
    std::uint16_t head = 0;
    std::uint16_t has_period_before = 0;
    /// The current value of `restarts_with`, and the one that it replaced.
    std::uint64_t period = 0;
    std::uint64_t period_before = 0;
    /// A ring with one bit a number, set for those in the window that are marked missing.
    std::array<std::uint64_t, max_window / 64> missing{};
};
static_assert(sizeof(SourceState) == 312 && std::is_trivially_copyable_v<SourceState>);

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
    /// The same for the frames in `data`, of which the first has `number`.
    void count(ByteView data, std::span<const FrameSpan> frames, std::uint64_t number, WallTime arrival);
    /// Follows the counter of a frame that is no part of the run, so that it does not read as missing.
    void ignore(ByteView frame, std::uint64_t number, WallTime arrival);

    /// The stream has ended, so every missing frame is missing for good.
    void finish();

    /// In order of first appearance; at most max_sources + 1.
    std::span<const SourceState> sources() const { return sources_; }

    /// The positions of the sources that changed since forget_changes(), each once.
    std::span<const std::uint32_t> changed() const { return changed_; }
    void forget_changes();

    /// The gaps seen since forget_gaps().
    std::span<const Gap> gaps() const { return gaps_; }
    void forget_gaps() { gaps_.clear(); }

    /// Goes on from another tracker's sources(). Call it before count().
    void restore(std::span<const SourceState> sources);

private:
    /// A source field, and its weight in the key that stands for the whole id.
    struct KeyPart {
        Field field;
        std::uint64_t weight;
    };

    /// For a format with a counter of one field, and at most one source field.
    void count_plain(ByteView data, std::span<const FrameSpan> frames, std::uint64_t number,
                     WallTime arrival);
    std::uint32_t find(const std::byte* frame);
    std::uint32_t admit(const std::byte* frame);
    bool same_id(const std::byte* frame, const SourceCounts& counts) const;
    void append(const SourceState& source);
    void touch(std::uint32_t position);
    void follow(std::uint32_t position, const std::byte* frame, std::uint64_t number);

    Format format_;
    std::vector<KeyPart> key_parts_;
    /// Whether the id fits 64 bits, so that equal keys mean equal ids.
    bool key_is_exact_ = true;
    /// A hash table with linear probing, of positions in `sources_`.
    std::vector<std::uint16_t> table_;
    std::vector<std::uint64_t> keys_;
    std::vector<SourceState> sources_;
    std::vector<std::uint8_t> is_changed_;
    std::vector<std::uint32_t> changed_;
    std::vector<Gap> gaps_;
};

}  // namespace weir
