#include "format/guess/length_field.h"

#include <array>
#include <map>
#include <numeric>

namespace weir::format::guess {
namespace {

/// One frame that stands for all those of its size.
struct SizeVoter {
    SeenFrame frame;
    std::size_t frames = 0;
};

/// The commonest sizes, each once. A field that is constant therefore wins no vote.
std::vector<SizeVoter> size_voters(Frames frames) {
    constexpr std::size_t most_voters = 24;
    std::map<std::size_t, std::size_t> places;
    std::vector<SizeVoter> voters;
    for (const SeenFrame& frame : frames) {
        const auto [place, is_new] = places.try_emplace(frame.size, voters.size());
        if (is_new) {
            voters.push_back({frame});
        }
        ++voters[place->second].frames;
    }
    std::ranges::stable_sort(voters, std::greater(), &SizeVoter::frames);
    voters.resize(std::min(voters.size(), most_voters));
    return voters;
}

/// The usual word sizes, and the step between the commonest sizes, which is that of a record.
std::vector<Offset> likely_units(std::span<const SizeVoter> voters) {
    std::vector<Offset> units = {1, 2, 4, 8};
    Offset step = 0;
    for (const SizeVoter& voter : voters.first(std::min<std::size_t>(voters.size(), 8))) {
        step = std::gcd(step, static_cast<Offset>(voter.frame.size - voters[0].frame.size));
    }
    if (step > 0 && step <= 8192 && std::ranges::count(units, step) == 0) {
        units.push_back(step);
    }
    return units;
}

/// Whether `bits` follow the low bits of `words` in more frames than chance explains.
bool follows_sizes(std::span<const SizeVoter> voters, std::span<const std::uint64_t> words, const Bits& bits,
                   std::size_t frames) {
    std::array<std::uint8_t, 256> sizes{};
    std::uint8_t commonest = 0;
    std::size_t agreeing = 0;
    for (std::size_t i = 0; i < voters.size(); ++i) {
        const auto rest = static_cast<std::uint8_t>(words[i] - bits.read(voters[i].frame.at));
        commonest = i == 0 ? rest : commonest;
        agreeing += rest == commonest ? voters[i].frames : 0;
        if (++sizes[rest] >= 6) {
            return true;
        }
    }
    return sizes[commonest] >= 2 && (sizes[commonest] >= 3 || voters.size() < 8) &&
           share(agreeing, frames) > 0.8;
}

struct RatedLength {
    GuessedLength length;
    double bits = 0;
};

/// Finds the best `add`. The rating is the bits that the rule saves, less those that state it.
RatedLength rate_length(Frames frames, std::span<const SizeVoter> voters, const Bits& field, Offset unit) {
    GuessedLength length{field, unit, 0};
    std::vector<Offset> adds;
    for (const SizeVoter& voter : voters) {
        adds.push_back(static_cast<Offset>(voter.frame.size) - length.of(voter.frame.at));
    }
    length.add =
        *std::ranges::max_element(adds, {}, [&](Offset add) { return std::ranges::count(adds, add); });
    if (std::ranges::count(adds, length.add) < 2 || length.add < -256 || length.add > 65536) {
        return {};
    }
    const auto right = std::ranges::count_if(frames, [&](const SeenFrame& frame) {
        return length.of(frame.at) == static_cast<Offset>(frame.size);
    });
    // Among equals a wide field is safer, since longer frames may come later.
    const bool is_natural = field.width == 16 || (field.width == 32 && field.begin() % 2 == 0);
    const double plainness = (field.is_whole_bytes() ? 2 : 0) + (field.shift == 0 ? 1 : 0) +
                             (is_natural ? 0.5 : 0) + field.width / 64.0;
    return {length, 12 * static_cast<double>(right) + plainness - bits_of(1 + std::abs(length.add))};
}

}  // namespace

std::optional<GuessedLength> find_length_field(Frames frames, Offset from, Offset to) {
    const std::vector<SizeVoter> voters = size_voters(frames);
    if (voters.size() < 2) {
        return std::nullopt;
    }
    // Data in which very many fields follow the sizes must not take long.
    int tries_left = 48;
    RatedLength best;
    for (const Offset unit : likely_units(voters)) {
        std::vector<std::uint64_t> words;
        for (const SizeVoter& voter : voters) {
            words.push_back(voter.frame.size / static_cast<std::size_t>(unit));
        }
        for (Offset place = 0; place < 16 * (to - from); ++place) {
            const Bits low{from + place / 16, static_cast<unsigned>(place % 8), 8,
                           place % 16 < 8 ? ByteOrder::little : ByteOrder::big};
            if (!follows_sizes(voters, words, low, frames.size()) || --tries_left < 0) {
                continue;
            }
            for (Bits field = low.widened(4); field.width <= 32 && field.begin() >= from && field.end() <= to;
                 ++field.width) {
                const RatedLength rated = rate_length(frames, voters, field, unit);
                best = rated.bits > best.bits ? rated : best;
            }
        }
    }
    return best.length.field ? std::optional(best.length) : std::nullopt;
}

}  // namespace weir::format::guess
