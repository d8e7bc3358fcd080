#include "format/guess/clock.h"

namespace weir::format::guess {
namespace {

/// A clock that counts picoseconds, with room for error.
constexpr double fastest_clock = 1.01e12;

/// Whether the field rises in nearly all frames that change it. Noise fails within a few frames.
bool keeps_rising(Frames frames, const Predecessors& before, const Bits& field) {
    const std::uint64_t mask = low_bits(field.width);
    std::size_t pairs = 0;
    std::size_t rises = 0;
    std::size_t falls = 0;
    for (std::size_t i = 0; i < frames.size() && falls <= 2 + pairs / 50; ++i) {
        if (before[i] >= 0) {
            const std::uint64_t change = (field.read(frames[i].at) - field.read(frames[before[i]].at)) & mask;
            ++pairs;
            falls += change > mask / 4 ? 1 : 0;
            rises += change != 0 && change <= mask / 4 ? 1 : 0;
        }
    }
    return rises >= 12 && rises >= pairs / 4 && falls <= rises / 50;
}

/// Fits a line to the ticks and the arrival times of the first source, and rounds its slope if it can.
void measure_rate(Frames frames, const Predecessors& before, GuessedClock& clock) {
    const std::uint64_t mask = low_bits(clock.field.width);
    std::vector<std::pair<double, double>> points = {{0, 0}};
    double mean_time = 0;
    double mean_ticks = 0;
    for (std::size_t i = 1, last = 0; i < frames.size(); ++i) {
        if (before[i] != static_cast<std::int32_t>(last)) {
            continue;
        }
        const std::uint64_t change =
            (clock.field.read(frames[i].at) - clock.field.read(frames[last].at)) & mask;
        const auto waited = static_cast<std::int64_t>(frames[i].arrival - frames[last].arrival);
        if (change <= mask / 4) {
            points.emplace_back(points.back().first + static_cast<double>(waited) / 1e9,
                                points.back().second + static_cast<double>(change));
            mean_time += points.back().first;
            mean_ticks += points.back().second;
        }
        last = i;
    }
    const auto count = static_cast<double>(points.size());
    double times = 0;
    double ticks = 0;
    double both = 0;
    for (const auto& [time, tick] : points) {
        times += std::pow(time - mean_time / count, 2);
        ticks += std::pow(tick - mean_ticks / count, 2);
        both += (time - mean_time / count) * (tick - mean_ticks / count);
    }
    if (count < 6 || both <= 0 || both * both < 0.995 * times * ticks || both > fastest_clock * times) {
        return;
    }
    clock.measured = both / times;
    const double error = std::sqrt(std::max(0.0, times * ticks / (both * both) - 1) / (count - 2));
    const double tolerance = clock.measured * std::min(0.01, 2e-4 + 3 * error);
    for (int digits = 1; digits <= 4; ++digits) {
        const double unit = std::pow(10, std::floor(std::log10(clock.measured)) + 1 - digits);
        clock.rate = std::round(clock.measured / unit) * unit;
        if (std::abs(clock.rate - clock.measured) < tolerance) {
            // A rate is round only if few others would have come as near to such a number.
            const double spacing = digits == 3 && std::lround(clock.rate / unit) % 25 == 0 ? 25 * unit : unit;
            clock.is_round = tolerance < spacing / 16;
            return;
        }
    }
}

/// The lowest bytes of a clock look like noise, and the highest like constants. So its ends are chosen by
/// what is usual: natural sizes, aligned, and with a round rate.
double usualness(Frames frames, const GuessedClock& clock) {
    const Bits& field = clock.field;
    double score = field.begin() < 64 ? 8 - static_cast<double>(field.begin()) / 16 : 0;
    const std::uint64_t first = field.read(frames.front().at);
    std::uint64_t changing = 0;
    for (const SeenFrame& frame : frames) {
        changing |= field.read(frame.at) ^ first;
    }
    for (unsigned shift = 0; shift < field.width; shift += 8) {
        const bool is_below = (changing & low_bits(shift + 8)) == 0;
        score += ((changing >> shift) & 0xFFU) != 0 ? 0.75
                 : is_below                         ? -1.5
                 : changing >> shift != 0           ? -4
                 : first >> shift == 0              ? 0.1
                                                    : -0.2;
    }
    const bool is_natural = field.size() == 4 || field.size() == 8;
    score += is_natural ? (field.begin() % 4 == 0 ? 3 : 1) : field.size() == 6 ? 0.5 : 0;
    return score + (clock.measured > 0 ? 10 : 0) + (clock.is_round ? 4 : 0);
}

}  // namespace

std::optional<GuessedClock> find_clock(Frames frames, const Predecessors& before, Offset to,
                                       std::span<const Bits> taken, std::optional<ByteOrder> order) {
    frames = frames.first(std::min<std::size_t>(frames.size(), 2048));
    std::optional<GuessedClock> best;
    double best_score = 0;
    int tries_left = 400;
    for (Offset begin = 0; begin < to && tries_left > 0; ++begin) {
        for (Offset end = begin + 2; end <= std::min(to, begin + 8); ++end) {
            const auto overlaps = [&](const Bits& other) {
                return other.begin() < end && begin < other.end();
            };
            const auto width = static_cast<unsigned>(8 * (end - begin));
            for (const Bits field : {Bits{begin, 0, width}, Bits{end - 1, 0, width, ByteOrder::big}}) {
                if (order.value_or(field.order) != field.order || std::ranges::any_of(taken, overlaps) ||
                    !keeps_rising(frames, before, field)) {
                    continue;
                }
                --tries_left;
                GuessedClock clock{field};
                measure_rate(frames, before, clock);
                // Deep in a frame, only the arrival times can tell a clock from the payload.
                const double score = usualness(frames, clock);
                if (score > best_score && (end <= 64 || clock.is_round)) {
                    best = clock;
                    best_score = score;
                }
            }
        }
    }
    return best;
}

}  // namespace weir::format::guess
