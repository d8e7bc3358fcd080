#include "format/rate_check.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "format/layout.h"

namespace weir::format {
namespace {

constexpr double least_frames_for_rate = 8;
/// A rate is wrong if it is off by this fraction, which is far more than any crystal's error.
constexpr double tolerance = 0.02;
/// Frames read from a backlog also arrive evenly, but far too fast. In a stretch of under a second, only a
/// smaller factor than this indicates a wrong rate.
constexpr double short_stretch_factor = 4;
/// After this many consecutive frames from other sources, switch to one of those sources.
constexpr std::uint64_t most_others = 256;

}  // namespace

void RateCheck::observe(std::uint32_t source, const std::byte* frame, WallTime arrival) {
    if (source != source_ && ++others_ < most_others) {
        return;
    }
    others_ = 0;
    if (std::exchange(source_, source) != source || arrival < last_arrival_) {
        sums_ = {};
    } else if (arrival == last_arrival_) {
        return;
    }
    const auto ticks = static_cast<std::uint64_t>(stamp_.ticks.read(frame));
    clock_ += static_cast<double>(short_way(last_ticks_, ticks, stamp_.modulus)) / stamp_.rate;
    last_ticks_ = ticks;
    last_arrival_ = arrival;
    if (sums_.frames == 0) {
        first_arrival_ = arrival;
        clock_ = 0;
    }
    const double passed = static_cast<double>(arrival - first_arrival_) / 1e9;
    sums_.frames += 1;
    sums_.clock += clock_;
    sums_.arrival += passed;
    sums_.clock_squared += clock_ * clock_;
    sums_.arrival_squared += passed * passed;
    sums_.product += clock_ * passed;
    if (passed >= length_ && sums_.frames >= least_frames_for_rate) {
        judge(HUGE_VAL);
        sums_ = {};
        length_ *= 2;
    }
}

void RateCheck::finish() {
    if (!is_done_ && sums_.frames >= least_frames_for_rate) {
        judge(last_arrival_ - first_arrival_ < 1'000'000'000 ? short_stretch_factor : HUGE_VAL);
    }
}

void RateCheck::judge(double most_factor) {
    const double clock_spread = sums_.clock_squared - sums_.clock * sums_.clock / sums_.frames;
    const double arrival_spread = sums_.arrival_squared - sums_.arrival * sums_.arrival / sums_.frames;
    const double together = sums_.product - sums_.clock * sums_.arrival / sums_.frames;
    if (together <= 0 || clock_spread <= 0 || arrival_spread <= 0) {
        return;
    }
    const double factor = together / arrival_spread;
    // How far the frames lie from the line, as a share of how far they lie from their middle.
    const double scatter = std::sqrt(std::max(0.0, 1 - factor * together / clock_spread));
    if (scatter > 0.05 || factor > most_factor || factor < 1 / most_factor) {
        return;
    }
    if (std::abs(factor - 1) > tolerance + 2 * scatter) {
        wrong_rate_ = factor * stamp_.rate;
    }
    is_done_ = wrong_rate_ || scatter < tolerance / 4;
}

std::optional<std::string> RateCheck::take_warning() {
    const std::optional<double> rate = std::exchange(wrong_rate_, std::nullopt);
    if (!rate) {
        return {};
    }
    const double unit = stamp_.rate >= 1e6 ? 1e6 : 1;
    return fmt::format(
        "by the frames' arrival, the board's clock ticks at {0:.4g} {2}, but the format's rate is {1:.6g} "
        "{2}: "
        "correct the format's time.rate",
        *rate / unit, stamp_.rate / unit, unit == 1 ? "Hz" : "MHz");
}

}  // namespace weir::format
