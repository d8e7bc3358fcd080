#include "devices/stages/tables/sort_match.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>
#include <vector>

namespace weir::devices {
namespace {

// Evidence is the logarithm of how much likelier the times are under a pairing than by chance.
constexpr double proving_evidence = 25;
constexpr double refuting_evidence = -12;
constexpr double unpaired_pulse_evidence = -1.5;
constexpr double irregular_pulse_evidence = 3;
/// The pulses and hits that are looked at for one pairing, and for all of a search.
constexpr std::size_t steps_a_pairing = 1U << 13U;
constexpr std::size_t steps_a_search = 1U << 20U;

/// `nearness` is a hit's distance from the other board's nearest, as a part of the most that it could be. By
/// chance it is uniform. Under the right pairing, a quarter of the hits are taken to be near on any scale.
double hit_evidence(double nearness) {
    constexpr double scales = 9;
    return std::log(0.75 + 0.25 / (scales * std::max(nearness, std::exp(-scales))));
}

/// Whether neither time between pulses is a multiple of the other.
bool is_irregular(std::int64_t one, std::int64_t other, std::int64_t slack) {
    const std::int64_t shorter = std::min(one, other);
    const std::int64_t rest = shorter == 0 ? 0 : std::max(one, other) % shorter;
    return std::min(rest, shorter - rest) > std::max(shorter / 16, slack);
}

/// Tries pairings of the pulses of one board with those of another.
class PairingTrial {
public:
    PairingTrial(const BoardTimes& one, const BoardTimes& other, std::int64_t jitter)
        : one_(one), other_(other), jitter_(jitter) {}

    bool is_spent() const { return steps_ >= steps_a_search; }

    /// Goes on from the pulse at `first`, taken for `partner`, until the evidence decides.
    bool proves(std::size_t first, std::int64_t partner) {
        evidence_ = 0;
        last_step_ = steps_ + steps_a_pairing;
        PulsePair last{one_.pulses[first], partner};
        std::int64_t last_span = 0;
        for (const std::int64_t pulse : one_.pulses.subspan(first + 1)) {
            const std::int64_t span = pulse - last.own;
            const std::int64_t slack = jitter_ + span / drift_divisor;
            if (!is_open() || span - slack > other_.pulses.back() - last.common) {
                break;
            }
            ++steps_;
            const PulsePair next{pulse, nearest_pulse(other_.pulses, last.common + span)};
            if (std::abs(next.common - last.common - span) > slack) {
                evidence_ += unpaired_pulse_evidence;
                continue;
            }
            weigh_hits(last, next);
            // Regular pulses give multiples of the shortest span, whichever of them are missing.
            if (is_irregular(span, last_span, 2 * slack) && is_irregular(span, shortest_span(), 2 * slack)) {
                evidence_ += irregular_pulse_evidence;
            }
            last = next;
            last_span = span;
        }
        return evidence_ >= proving_evidence;
    }

private:
    bool is_open() const {
        return evidence_ > refuting_evidence && evidence_ < proving_evidence && steps_ < last_step_;
    }

    std::int64_t shortest_span() {
        if (shortest_ == INT64_MAX) {
            for (std::size_t index = 1; index < one_.pulses.size(); ++index) {
                shortest_ = std::min(shortest_, one_.pulses[index] - one_.pulses[index - 1]);
            }
        }
        return shortest_;
    }

    /// The pulses themselves, and hits that they cause, fall together under any pairing. So they are left
    /// out.
    void weigh_hits(PulsePair from, PulsePair to) {
        const double rate =
            static_cast<double>(to.common - from.common) / static_cast<double>(to.own - from.own);
        std::optional<std::int64_t> last_partner;
        for (auto hit = std::ranges::upper_bound(one_.hits, from.own + jitter_);
             hit != one_.hits.end() && *hit < to.own - jitter_ && is_open(); ++hit, ++steps_) {
            const std::int64_t time = from.common + std::llround(static_cast<double>(*hit - from.own) * rate);
            const auto after = std::ranges::upper_bound(other_.hits, time);
            if (after == other_.hits.begin() || after == other_.hits.end()) {
                continue;
            }
            const std::int64_t partner = time - after[-1] <= *after - time ? after[-1] : *after;
            // The hits of a cluster are near the same partner by one chance, so only the first counts.
            if (std::exchange(last_partner, partner) != partner) {
                evidence_ += hit_evidence((2 * static_cast<double>(std::abs(time - partner)) + 1) /
                                          static_cast<double>(*after - after[-1] + 1));
            }
        }
    }

    BoardTimes one_;
    BoardTimes other_;
    std::int64_t jitter_;
    std::int64_t shortest_ = INT64_MAX;
    double evidence_ = 0;
    std::size_t steps_ = 0;
    std::size_t last_step_ = 0;
};

/// Up to two pulses of `other` that prove to be the pulse of `one` at `first`.
std::vector<std::int64_t> proven_partners(const BoardTimes& one, std::size_t first, const BoardTimes& other,
                                          std::int64_t jitter) {
    std::vector<std::int64_t> partners;
    PairingTrial trial(one, other, jitter);
    for (const std::int64_t pulse : other.pulses) {
        if (first >= one.pulses.size() || trial.is_spent() || partners.size() == 2) {
            break;
        }
        if (trial.proves(first, pulse)) {
            partners.push_back(pulse);
        }
    }
    return partners;
}

}  // namespace

std::int64_t nearest_pulse(std::span<const std::int64_t> pulses, std::int64_t time) {
    const auto after = std::ranges::lower_bound(pulses, time);
    return after == pulses.end() || (after != pulses.begin() && time - after[-1] <= *after - time) ? after[-1]
                                                                                                   : *after;
}

bool confirms_offset(const BoardTimes& own, const BoardTimes& leader, std::int64_t offset,
                     std::int64_t jitter) {
    for (std::size_t index = 0; index < own.pulses.size(); ++index) {
        const __int128 expected = __int128{own.pulses[index]} + offset;
        const std::int64_t partner =
            nearest_pulse(leader.pulses, static_cast<std::int64_t>(std::clamp<__int128>(
                                             expected, leader.pulses.front(), leader.pulses.back())));
        const std::int64_t slack = jitter + (own.pulses[index] - own.pulses.front()) / drift_divisor;
        if (partner >= expected - slack && partner <= expected + slack) {
            return PairingTrial(own, leader, jitter).proves(index, partner);
        }
    }
    return false;
}

std::optional<PulsePair> find_first_pair(const BoardTimes& own, const BoardTimes& leader,
                                         std::int64_t jitter) {
    // Either board may be the one that has started later.
    for (std::size_t first = 0; first <= doubtful_pulses; ++first) {
        if (const auto found = proven_partners(own, first, leader, jitter); !found.empty()) {
            return found.size() == 1 ? std::optional(PulsePair{own.pulses[first], found[0]}) : std::nullopt;
        }
        if (const auto found = proven_partners(leader, first, own, jitter); !found.empty()) {
            return found.size() == 1 ? std::optional(PulsePair{found[0], leader.pulses[first]})
                                     : std::nullopt;
        }
    }
    return std::nullopt;
}

}  // namespace weir::devices
