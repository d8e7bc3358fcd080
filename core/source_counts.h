#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/clock.h"
#include "core/endpoint.h"

namespace weir {

inline constexpr std::size_t max_source_fields = 8;
/// A readout counts this many sources separately. All further ones share one entry.
inline constexpr std::size_t max_sources = 4096;

/// What a readout has seen of one source. This layout is shared and stored.
struct SourceCounts {
    static constexpr std::uint64_t has_sequence = 1;
    /// The entry shared by all sources beyond max_sources. It has no meaningful `id` or sequence counts.
    static constexpr std::uint64_t is_overflow = 2;
    /// The source is identified by its IP address, which fills the first two words of `id`.
    static constexpr std::uint64_t has_address = 4;
    /// An address that may yet prove to be a separate board. The entry is neither shown nor stored.
    static constexpr std::uint64_t is_on_trial = 8;

    /// The values of the format's `source` fields, in the description's order.
    std::array<std::uint64_t, max_source_fields> id{};
    std::uint64_t flags = 0;
    std::uint64_t frames = 0;
    std::uint64_t bytes = 0;
    std::uint64_t first_sequence = 0;
    std::uint64_t last_sequence = 0;
    std::uint64_t missing = 0;
    /// Frames that have been missing too long to be merely late. This count never falls, so it exceeds
    /// `missing` if such a frame arrives after all.
    std::uint64_t missing_for_good = 0;
    std::uint64_t repeated = 0;
    std::uint64_t reordered = 0;
    std::uint64_t resets = 0;
    WallTime last_arrival = 0;

    /// Empty unless the flag `has_address` is set.
    IpAddress address() const { return (flags & has_address) != 0 ? IpAddress{{id[0], id[1]}} : IpAddress(); }
};
static_assert(sizeof(SourceCounts) == 152);

/// A source as users see it.
struct NamedSource {
    std::string device;
    /// The names of the format's `source` fields, which go with `counts.id`.
    std::vector<std::string> fields;
    SourceCounts counts;
};

}  // namespace weir
