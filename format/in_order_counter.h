#pragma once

#include <array>

#include "format/counter_state.h"
#include "format/framer.h"
#include "format/layout.h"

namespace weir::format {

/// Learns the interval before an in-order frame. Does nothing and returns false if the interval is so unusual
/// that the counter may have wrapped during it.
[[gnu::always_inline]] inline bool take_interval(const Timestamp& stamp, FramePace& pace, std::uint64_t from,
                                                 std::uint64_t to) {
    if (pace.take_usual(to - from)) [[likely]] {
        return true;
    }
    if (pace.is_steady()) {
        return false;
    }
    pace.take(short_way(from, to, stamp.modulus));
    return true;
}

/// The fast path of SourceTracker, for frames that arrive in order. During a batch, it caches the few words
/// that each frame changes in a small table. An entry of that table is called a lane.
class InOrderCounter {
public:
    /// Whether the format has a header of 8 bytes or more, a counter of one field and no period, and at most
    /// one source field.
    static bool suits(const Layout& layout);

    /// The layout must suit it, and outlive it.
    explicit InOrderCounter(const Layout& layout);

    /// Whether lanes pay for these frames. Among many sources, each must send several frames in a row.
    bool pays(const std::byte* data, std::span<const FrameSpan> frames, std::size_t sources) const {
        return sources <= lanes_.size() / 8 ||
               (frames.size() > 1 && key_of(data + frames[0].offset) == key_of(data + frames[1].offset));
    }

    /// Counts frames while they are in order and their source has an open lane. Returns how many.
    std::size_t count(const std::byte* data, std::span<const FrameSpan> frames);

    /// Opens a lane for the source of `frame`, unless it needs the judge. Until the lane is closed, `source`
    /// is out of date and must not move.
    void open(const std::byte* frame, SourceProgress& source, FramePrint* ring);
    /// Closes the lane that the source of `frame` has or would have.
    void close(const std::byte* frame);
    void close_all();

private:
    /// Matches no source, since suits() rejects a source field of 64 bits.
    static constexpr std::uint64_t closed = UINT64_MAX;
    static constexpr unsigned lane_bits = 8;

    struct alignas(cache_line) Lane {
        /// The bits of the source field, as they lie in the frame.
        std::uint64_t key = closed;
        std::uint64_t next_value = 0;
        std::uint64_t position = 0;
        ByteCount bytes = 0;
        FramePrint* ring = nullptr;
        SourceProgress* source = nullptr;
        /// Whether it is among `used_`.
        bool is_used = false;
    };

    /// Fibonacci hashing spreads consecutive ids evenly.
    static std::size_t lane_of(std::uint64_t key) { return key * 0x9e3779b97f4a7c15U >> (64 - lane_bits); }
    std::uint64_t key_of(const std::byte* frame) const {
        return load<std::uint64_t>(frame + key_offset_) & key_mask_;
    }

    template <bool is_big_endian, bool has_clock>
    std::size_t count_as(const std::byte* data, std::span<const FrameSpan> frames);
    /// A faster count_as() for the only lane, and a clock of one field. It stops at any unusual interval.
    template <bool is_big_endian>
    std::size_t count_steady(const std::byte* data, std::span<const FrameSpan> frames);
    void close(Lane& lane) const;

    const Layout* layout_;
    FramePrinter printer_;
    std::size_t key_offset_ = 0;
    std::uint64_t key_mask_ = 0;
    std::array<Lane, 1U << lane_bits> lanes_{};
    FixedList<std::uint16_t, 1U << lane_bits> used_;
};

}  // namespace weir::format
