#include "devices/stages/timing/time_axis.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/text.h"

namespace weir::devices {

TimeAxis::TimeAxis(const format::Timestamp* stamp, Duration offset) : offset_(offset.count()) {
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

    exact_period_ = std::max(static_cast<double>(stamp->modulus) / stamp->rate * 1e9, 1.0);
    if (exact_period_ < 2.0 * moment_limit) {
        modulus_ = static_cast<Wide>(stamp->modulus);
        period_ = static_cast<Moment>(exact_period_);
    }
}

Moment TimeAxis::nanoseconds(Wide ticks) const {
    Wide part = 0;
    if (denominator_ != 1) {
        const Wide rest = (ticks % denominator_ + denominator_) % denominator_;
        ticks = ticks / denominator_ - (ticks < 0 && rest != 0 ? 1 : 0);
        part = rest * numerator_ / denominator_;
    }
    // Unsigned, since only the low bits count and the high ones may overflow.
    return static_cast<Moment>(static_cast<std::uint64_t>(ticks) * static_cast<std::uint64_t>(numerator_) +
                               static_cast<std::uint64_t>(part));
}

Moment TimeAxis::read(ByteView frame, Moment arrival, std::int64_t wraps) const {
    if (!counter_) {
        return plus(arrival, offset_);
    }
    format::Ticks ticks = counter_->read(frame.data());
    if (const auto modulus = static_cast<format::Ticks>(modulus_); modulus != 0) {
        ticks =
            (ticks < modulus ? ticks : ticks % modulus) + static_cast<format::Ticks>(Wide{wraps}) * modulus;
    }
    return plus(nanoseconds(static_cast<Wide>(ticks)), offset_);
}

TimeAxis::Reading TimeAxis::nearest(ByteView frame, Moment arrival, Moment near, std::int64_t guess) const {
    const Moment moment = read(frame, arrival, guess);
    const Moment ahead = minus(moment, near);
    if (period_ == 0 || std::abs(ahead) <= period_ / 2) [[likely]] {
        return {moment, guess};
    }
    const std::int64_t wraps = minus(guess, std::llround(static_cast<double>(ahead) / exact_period_));
    return {read(frame, arrival, wraps), wraps};
}

namespace {

Duration read_offset(const Value& given) {
    if (given.is_null()) {
        return {};
    }
    const std::string text = given.as_text();
    Value size(trimmed(std::string_view(text).substr(text.find_first_of("+-") == 0 ? 1 : 0)));
    size.set_place(given.place());
    if (size.as_duration() > longest_span) {
        given.fail("an offset is at most 100 years");
    }
    return text.starts_with('-') ? -size.as_duration() : size.as_duration();
}

}  // namespace

Option offsets_option() {
    return {.name = "offsets",
            .kind = OptionKind::any,
            .help = "For each named readout, a time that is added to its frames', such as {left: -250 ns}."};
}

void check_offsets(const Value& options, std::span<const runtime::Upstream> upstream) {
    const Value& offsets = options["offsets"];
    if (!offsets.is_null() && !offsets.is_map()) {
        offsets.fail("'offsets' must be a map of readouts to times, such as {left: -250 ns}");
    }
    std::vector<std::string_view> names;
    for (const runtime::Upstream& source : upstream) {
        names.emplace_back(source.device);
    }
    const bool behind_link = std::ranges::any_of(upstream, &runtime::Upstream::is_remote);
    for (const Value::Entry& entry : offsets.entries()) {
        if (!behind_link && std::ranges::find(names, entry.key) == names.end()) {
            entry.key_place.fail(fmt::format("'offsets' names {}, whose frames do not come here{}",
                                             in_quotes(entry.key), suggestion(entry.key, names)));
        }
        read_offset(entry.value);
    }
}

Duration offset_of(const runtime::DeviceContext& context, const runtime::HeldStream& stream) {
    return read_offset(context.options["offsets"][stream.info.device]);
}

}  // namespace weir::devices
