#include "format/guess/background.h"

#include <array>
#include <numeric>

namespace weir::format::guess {
namespace {

/// Whether the byte repeats one a short word back, or continues a ramp, as the byte a word back did too.
bool is_foreseen(const std::uint8_t* at) {
    const auto repeats = [at](Offset lag) { return at[0] == at[-lag] && at[0] == at[-2 * lag]; };
    const auto ramps = [at](Offset lag) {
        const auto step = static_cast<std::uint8_t>(at[0] - at[-lag]);
        return step == static_cast<std::uint8_t>(at[-lag] - at[-2 * lag]) &&
               step == static_cast<std::uint8_t>(at[-2 * lag] - at[-3 * lag]);
    };
    return ramps(1) || repeats(2) || repeats(4) || repeats(3) || repeats(6) || ramps(2) || ramps(4);
}

/// The occurrences of the strings that share one hash.
struct Recurrence {
    std::uint32_t count = 0;
    std::uint32_t cost = 0;
    std::uint32_t last = 0;
    std::uint32_t gap = 0;
    /// The bits saved where a gap equals the one before.
    std::uint32_t steady = 0;
    /// The string that holds the majority, by Boyer and Moore's vote, and its lead.
    std::uint32_t text = 0;
    std::uint32_t lead = 0;
};

std::vector<Recurrence> count_strings(const Background& background, unsigned size) {
    const Sample& sample = background.sample();
    const unsigned hash_bits = size == 2 ? 16 : 17;
    std::vector<Recurrence> table(std::size_t{1} << hash_bits);
    const auto mask = static_cast<std::uint32_t>(low_bits(8 * size));
    unsigned cost = 0;
    for (unsigned i = 0; i + 1 < size; ++i) {
        cost += background.cost(sample.data() + i);
    }
    for (std::uint32_t place = 0; place + size <= sample.size(); ++place) {
        const std::byte* at = sample.data() + place;
        cost += background.cost(at + size - 1) - background.cost(at - 1);
        if (cost == 0) {
            continue;
        }
        const std::uint32_t text = load<std::uint32_t>(at) & mask;
        Recurrence& entry = table[size == 2 ? text : (text * 0x9E3779B1U) >> (32 - hash_bits)];
        if (entry.lead == 0) {
            entry = {.text = text};
        }
        if (entry.text != text) {
            --entry.lead;
            continue;
        }
        const std::uint32_t gap = place - entry.last;
        entry.steady += gap == entry.gap && gap > 8 ? std::bit_width(gap) : 0;
        entry.gap = gap;
        entry.last = place;
        entry.cost += cost;
        entry.lead += entry.count == 0 ? 1 : 8;
        ++entry.count;
    }
    std::erase_if(table, [](const Recurrence& entry) { return entry.count < 3; });
    return table;
}

}  // namespace

Background::Background(const Sample& sample) : sample_(sample), costs_(sample.size() + 2 * Sample::margin) {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(sample.data());
    std::uint8_t* costs = costs_.data() + Sample::margin;
    std::array<std::size_t, 256> counts{};
    for (std::size_t i = 0; i < sample.size(); ++i) {
        costs[i] = is_foreseen(bytes + i) ? 0 : 1;
        counts[bytes[i]] += costs[i];
    }
    const std::size_t total = std::accumulate(counts.begin(), counts.end(), std::size_t{256});
    std::array<std::uint8_t, 256> by_value{};
    for (std::size_t value = 0; value < counts.size(); ++value) {
        // A header may be all that is unforeseen, and its values must not be cheap for that reason.
        const double bits = bits_of(std::max(total, sample.size() / 2)) - bits_of(counts[value] + 1);
        by_value[value] = static_cast<std::uint8_t>(std::lround(std::clamp(bits, 1.0, 8.0)));
    }
    for (std::size_t i = 0; i < sample.size(); ++i) {
        costs[i] *= by_value[bytes[i]];
    }
}

double Background::saving(Frames frames, Offset offset, std::size_t memory, double least) const {
    std::size_t hits = 0;
    double saved = 0;
    unsigned step = 0;
    for (std::size_t i = 1; i < frames.size(); ++i) {
        const unsigned change = (frames[i][offset] - frames[i - 1][offset]) & 0xFFU;
        if (change <= 1 || change == step) {
            ++hits;
            saved += cost(frames[i].at + offset) - (change == 0 ? 0.0 : 1.0);
        } else {
            // The frame may follow an earlier one, if several sources share the stream.
            for (std::size_t back = 2; back <= std::min(i, memory); ++back) {
                if (((frames[i][offset] - frames[i - back][offset]) & 0xFFU) <= 1) {
                    ++hits;
                    saved += cost(frames[i].at + offset) - 4.0;
                    break;
                }
            }
        }
        step = change;
        if (i == 32 && (share(hits, i) < least / 2 || saved < 4)) {
            return 0;
        }
    }
    const std::size_t tries = frames.size() - 1;
    return share(hits, tries) < least ? 0 : std::max(0.0, saved - choice_bits(hits, tries) - 6);
}

std::vector<ByteView> find_anchors(const Background& background) {
    const Sample& sample = background.sample();
    std::vector<ByteView> anchors;
    for (const unsigned size : {4U, 3U, 2U}) {
        std::vector<Recurrence> table = count_strings(background, size);
        const auto take_best = [&](std::size_t most, const auto& worth) {
            std::vector<std::pair<double, std::uint32_t>> rated;
            for (const Recurrence& entry : table) {
                rated.emplace_back(worth(entry), entry.text);
            }
            const auto end = rated.begin() + static_cast<Offset>(std::min(most, rated.size()));
            std::ranges::partial_sort(rated, end, std::greater());
            for (auto item = rated.begin(); item != end && item->first > 24; ++item) {
                const void* first = ::memmem(sample.data(), sample.size(), &item->second, size);
                anchors.emplace_back(static_cast<const std::byte*>(first), size);
            }
        };
        take_best(12, [](const Recurrence& entry) { return entry.steady; });
        take_best(40, [&](const Recurrence& entry) {
            return entry.cost - entry.count * (bits_of(sample.size()) - bits_of(entry.count) + 0.5);
        });
    }
    return anchors;
}

}  // namespace weir::format::guess
