#pragma once

#include <cstdint>
#include <optional>
#include <span>

// Regular sync pulses all look alike, so they cannot tell which pulse of one board is which of another. The
// hits between them can: only under the right pairing do the two boards' hits fall together.

namespace weir::devices {

/// Two clocks drift apart by at most one part in this many.
inline constexpr std::int64_t drift_divisor = 1000;
/// At most this many of a board's first pulses can be missed or false.
inline constexpr std::size_t doubtful_pulses = 2;

/// What one board has seen, on its own clock. Both lists rise, and `pulses` is not empty.
struct BoardTimes {
    std::span<const std::int64_t> pulses;
    std::span<const std::int64_t> hits;
};

/// The times of one pulse on the follower's clock and on the leader's.
struct PulsePair {
    std::int64_t own = 0;
    std::int64_t common = 0;

    bool operator==(const PulsePair&) const = default;
};

/// `pulses` rises and is not empty.
std::int64_t nearest_pulse(std::span<const std::int64_t> pulses, std::int64_t time);

/// Whether the times show that the leader's clock is `offset` ahead of the follower's at the first pulses.
bool confirms_offset(const BoardTimes& own, const BoardTimes& leader, std::int64_t offset,
                     std::int64_t jitter);

/// The first pulse that both boards have seen, if the times show exactly one way to pair the pulses.
std::optional<PulsePair> find_first_pair(const BoardTimes& own, const BoardTimes& leader,
                                         std::int64_t jitter);

}  // namespace weir::devices
