#include "devices/timing/time_axis.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace weir {
namespace {

/// Anchors that no frame holds are kept for stragglers, up to about twice this many.
constexpr std::size_t spare_anchors = 64;
/// A shorter pause may be the host's and not the board's, so it says nothing of the board's clock.
constexpr Duration long_pause = 5s;

}  // namespace

TimeAxis::TimeAxis(const Timestamp* stamp, Duration offset) : offset_(offset) {
    if (stamp == nullptr) {
        return;
    }
    counter_ = stamp->ticks;
    numerator_ = 1'000'000'000;
    double rate = std::min(stamp->rate, 1e18);
    for (; rate != std::floor(rate) && numerator_ < 1'000'000'000'000'000'000; rate *= 10) {
        numerator_ *= 10;
    }
    denominator_ = std::max<std::int64_t>(std::llround(rate), 1);
    const std::int64_t common = std::gcd(numerator_, denominator_);
    numerator_ /= common;
    denominator_ /= common;

    const Ticks period = counter_->coarse ? Ticks{counter_->factor} << counter_->coarse->width()
                                          : Ticks{1} << counter_->fine.width();
    if (static_cast<double>(period) / stamp->rate * 1e9 < 2.0 * moment_limit) {
        period_ = static_cast<Wide>(period);
    }
}

TimeAxis::Wide TimeAxis::phase_of(const Kept& frame) const {
    const auto ticks = static_cast<Wide>(counter_->read(frame.bytes().data()));
    return period_ != 0 && ticks >= period_ ? ticks % period_ : ticks;
}

TimeAxis::Wide TimeAxis::distance(Wide from, Wide to) const {
    const Wide ahead = to >= from ? to - from : to - from + period_;
    return ahead > period_ / 2 ? ahead - period_ : ahead;
}

TimeAxis::Wide TimeAxis::nanoseconds(Wide ticks) const {
    Wide part = 0;
    if (denominator_ != 1) {
        const Wide rest = (ticks % denominator_ + denominator_) % denominator_;
        ticks = ticks / denominator_ - (ticks < 0 && rest != 0 ? 1 : 0);
        part = rest * numerator_ / denominator_;
    }
    // Unsigned, since only the low bits count and the high ones may overflow.
    return static_cast<Wide>(static_cast<Ticks>(ticks) * static_cast<Ticks>(numerator_) +
                             static_cast<Ticks>(part));
}

TimeAxis::Wide TimeAxis::ticks_in(Wide time) const {
    return time * denominator_ / numerator_;
}

void TimeAxis::add_anchor(Wide ticks, const Kept& frame) {
    if (anchors_.size() % spare_anchors == 0 && anchors_.size() > spare_anchors) {
        const auto held = std::find_if(anchors_.begin(), anchors_.end() - spare_anchors,
                                       [](const Anchor& anchor) { return anchor.holders != 0; });
        anchors_.erase(anchors_.begin(), held);
    }
    anchors_.push_back({ticks, (ticks % period_ + period_) % period_, frame.number, 0});
}

void TimeAxis::follow(const Kept& frame, std::optional<Moment> others) {
    if (period_ == 0) {
        return;
    }
    const Wide phase = phase_of(frame);
    const WallTime before = std::exchange(last_arrival_, frame.arrival);
    const Duration pause(static_cast<std::int64_t>(frame.arrival - before));
    if (anchors_.empty()) {
        const Wide near = others ? ticks_in(Wide{*others} - offset_.count()) : phase;
        add_anchor(near + distance((near % period_ + period_) % period_, phase), frame);
    } else if (pause > long_pause && ticks_in(pause.count()) > period_ / 4) {
        add_anchor(anchors_.back().ticks + ticks_in(pause.count()), frame);
    } else if (const Wide step = distance(anchors_.back().phase, phase);
               step > period_ / 16 || step < -period_ / 16) {
        // The bound leaves the true time within half a period of the anchor, if this timestamp is wild.
        const Wide most = period_ * 3 / 8;
        add_anchor(anchors_.back().ticks + std::clamp(step, -most, most), frame);
    }
}

std::size_t TimeAxis::anchor_of(const Kept& frame) const {
    if (frame.number >= anchors_.back().first_frame) {
        return anchors_.size() - 1;
    }
    const auto next = std::ranges::upper_bound(anchors_, frame.number, {}, &Anchor::first_frame);
    return std::max<std::size_t>(static_cast<std::size_t>(next - anchors_.begin()), 1) - 1;
}

Moment TimeAxis::moment_of(const Kept& frame) const {
    Wide ticks = counter_ ? phase_of(frame) : Wide{frame.arrival};
    if (period_ != 0) {
        const Anchor& anchor = anchors_[anchor_of(frame)];
        ticks = anchor.ticks + distance(anchor.phase, ticks);
    }
    const auto time =
        static_cast<std::uint64_t>(nanoseconds(ticks)) + static_cast<std::uint64_t>(offset_.count());
    return static_cast<Moment>(time * 2) / 2;
}

void TimeAxis::hold(const Kept& frame) {
    if (period_ != 0) {
        ++anchors_[anchor_of(frame)].holders;
    }
}

void TimeAxis::let_go(const Kept& frame) {
    if (period_ != 0) {
        --anchors_[anchor_of(frame)].holders;
    }
}

void TimeAxis::save(Packer& state) const {
    state.put(last_arrival_);
    state.put_list(anchors_);
}

void TimeAxis::restore(Unpacker& state) {
    last_arrival_ = state.get<WallTime>();
    anchors_ = state.get_list<Anchor>();
    for (Anchor& anchor : anchors_) {
        anchor.holders = 0;
    }
}

}  // namespace weir
