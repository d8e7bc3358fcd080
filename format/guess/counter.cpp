#include "format/guess/counter.h"

#include <array>
#include <bitset>
#include <set>
#include <unordered_map>
#include <utility>

namespace weir::format::guess {
namespace {

constexpr Offset widest_window = 64;
/// Each frame of the first search adds at most 1 to a count of one byte.
constexpr std::size_t frames_screened = 256;
constexpr std::size_t frames_rated = 2048;
constexpr unsigned narrowest_counter = 4;

/// A way to divide frames among sources.
struct Split {
    std::vector<Bits> fields;
    bool is_by_sender = false;
};

Frames at_most(Frames frames, std::size_t most) {
    return frames.first(std::min(most, frames.size()));
}

/// The bits of the byte at `offset` that are not the same in all frames.
unsigned changing_bits(Frames frames, Offset offset) {
    unsigned bits = 0;
    for (const SeenFrame& frame : frames) {
        bits |= frame[offset] ^ frames[0][offset];
    }
    return bits;
}

/// No source, each run of bits in a byte, each pair of bytes with few values, and the sender's address.
std::vector<Split> possible_splits(Frames frames, Offset from, Offset to) {
    std::vector<Split> splits(1);
    std::vector<Bits> few_valued;
    for (Offset byte = from; byte < to; ++byte) {
        const unsigned changing = changing_bits(frames, byte);
        std::bitset<256> values;
        for (const SeenFrame& frame : frames) {
            values.set(frame[byte]);
        }
        if (changing != 0 && values.count() <= 32 && few_valued.size() < 12) {
            few_valued.push_back({byte});
        }
        for (unsigned width = 8; width > 0; --width) {
            for (unsigned shift = 0; shift + width <= 8; ++shift) {
                // Noise has many runs of bits, of which only those at a nibble's edge are tried.
                const bool is_likely =
                    values.count() <= 64 || (width <= 6 && (shift % 4 == 0 || (shift + width) % 4 == 0));
                if (is_likely && ((changing >> shift) & (changing >> (shift + width - 1)) & 1U) != 0) {
                    splits.push_back({{{byte, shift, width}}});
                }
            }
        }
    }
    for (std::size_t i = 0; i < few_valued.size(); ++i) {
        for (std::size_t j = 0; j < i; ++j) {
            splits.push_back({{few_valued[j], few_valued[i]}});
        }
    }
    splits.push_back({.is_by_sender = true});
    return splits;
}

/// How often each bit of the window differs from that of the frame's predecessor. The lowest bit that a
/// counter changes, it changes every time. Byte b of word [w][k] counts bit k of byte 8w + b.
using Toggles = std::array<std::array<std::uint64_t, 8>, widest_window / 8>;

Toggles count_toggles(Frames frames, const Predecessors& before, Offset from, Offset to) {
    Toggles toggles{};
    for (std::size_t i = 0; i < frames.size(); ++i) {
        for (Offset word = 0; before[i] >= 0 && from + 8 * word < to; ++word) {
            const Offset offset = from + 8 * word;
            const std::uint64_t changed = load<std::uint64_t>(frames[i].at + offset) ^
                                          load<std::uint64_t>(frames[before[i]].at + offset);
            for (unsigned bit = 0; bit < 8; ++bit) {
                toggles[word][bit] += (changed >> bit) & 0x0101010101010101U;
            }
        }
    }
    return toggles;
}

/// Measures the counter whose lowest changing bit is known.
class CounterFit {
public:
    /// `room` is the widest that the counter can be.
    CounterFit(Frames frames, const Predecessors& before, const Bits& room) : room_(room) {
        const Bits below = room.shift >= 4 ? Bits{room.byte, room.shift - 4, 4}
                           : room.order == ByteOrder::little
                               ? Bits{room.byte - 1, room.shift + 4, 4}
                               : Bits{room.byte + 1, room.shift + 4, 4, room.order};
        for (std::size_t i = 0; i < frames.size(); ++i) {
            const SeenFrame& frame = frames[i];
            const std::byte* old = before[i] < 0 ? nullptr : frames[before[i]].at;
            counter_.is_interleaved = counter_.is_interleaved || (old != nullptr && old != frames[i - 1].at);
            if (old == nullptr) {
                ++counter_.sources;
            } else if (std::memcmp(old, frame.at, std::min(frame.size, frames[before[i]].size)) != 0) {
                const auto below_old = static_cast<int>(below.read(old));
                const auto below_now = static_cast<int>(below.read(frame.at));
                pairs_.push_back(
                    {room.read(old), room.read(frame.at), below_now - below_old, below_now ^ below_old});
            } else {
                ++copies_;
            }
        }
    }

    std::optional<GuessedCounter> fit() {
        widen();
        if (widest_ < narrowest_counter || pairs_.size() <= 2 * copies_) {
            return std::nullopt;
        }
        choose_width();
        find_modulus();
        return rate() ? std::optional(counter_) : std::nullopt;
    }

private:
    struct Pair {
        std::uint64_t old;
        std::uint64_t now;
        /// The change of the four bits below the counter, and which of them differ.
        int below;
        int toggled;

        std::uint64_t change(unsigned width) const { return (now - old) & low_bits(width); }
        bool wraps(unsigned width) const { return (now & low_bits(width)) < (old & low_bits(width)); }
    };

    /// Takes in one higher bit after another, while it changes just as the step and the carries demand.
    void widen() {
        for (; widest_ < room_.width; ++widest_) {
            // The pairs with the right step, by whether they carry and by the next bit of their change.
            std::array<std::array<std::size_t, 2>, 2> counts{};
            for (const Pair& pair : pairs_) {
                if (pair.change(widest_) == counter_.step) {
                    ++counts[pair.wraps(widest_) ? 1 : 0][(pair.change(widest_ + 1) >> widest_) & 1U];
                }
            }
            const auto& [plain, carrying] = counts;
            const unsigned bit = plain[1] + carrying[1] > plain[0] + carrying[0] ? 1 : 0;
            const std::size_t carries = carrying[0] + carrying[1];
            const double tolerance = widest_ < 4 ? 0.2 : carries != 0 ? 0.04 : 0.002;
            // A step that goes on after many zeros is that of a second counter, next to this one.
            const bool is_another = bit != 0 && (counter_.step << 7U) >> widest_ == 0;
            if (is_another || share(plain[1 - bit], plain[0] + plain[1]) > tolerance ||
                carrying[1 - bit] > carrying[bit]) {
                counter_.has_wrapped = carries != 0;
                return;
            }
            counter_.step |= std::uint64_t{bit} << widest_;
            proven_ = carries != 0 || bit != 0 ? widest_ + 1 : proven_;
        }
        counter_.has_wrapped = std::ranges::any_of(pairs_, [&](const Pair& pair) {
            return pair.wraps(widest_) && pair.change(widest_) == counter_.step;
        });
    }

    /// The bits above the proven ones never changed with a plain step, but they may have in a gap.
    void choose_width() {
        for (unsigned width = std::max(proven_, narrowest_counter); width < widest_; ++width) {
            const std::uint64_t near = std::min(low_bits(width) / 4, 256 * counter_.step);
            std::array<std::size_t, 2> carried{};
            for (const Pair& pair : pairs_) {
                if (pair.wraps(width) && pair.change(width) <= near) {
                    ++carried[pair.wraps(widest_) ? 0 : 1];
                }
            }
            if (carried[0] > carried[1]) {
                widest_ = width;
                counter_.has_wrapped = true;
            } else if (carried[1] != 0) {
                proven_ = width + 1;
            }
        }
        const unsigned shift = room_.shift;
        const auto to_byte = static_cast<unsigned>(round_up(shift + std::max(proven_, 5U), 8)) - shift;
        unsigned width = counter_.has_wrapped ? widest_ : std::min(widest_, to_byte);
        counter_.proven = room_.widened(width);
        // Zeros above a counter most likely belong to it. Other constants may be a magic.
        for (const unsigned natural : {16U, 32U, 64U}) {
            const Bits wider = room_.widened(natural - shift);
            const std::uint64_t above = (pairs_[0].now & low_bits(wider.width)) >> std::min(width, 63U);
            const bool is_aligned = wider.begin() % (natural == 64 ? 4 : 2) == 0;
            const bool may_be =
                above == 0 || (is_aligned && natural == 32 && above >> (24 - std::min(width, 24U)) == 0);
            if (wider.width > width && wider.width <= widest_ && may_be && (natural < 64 || is_aligned)) {
                width = wider.width;
            }
        }
        counter_.field = room_.widened(width);
    }

    /// A counter may wrap before its bits are used up. One fall to 0 shows that only at a round number.
    void find_modulus() {
        const std::uint64_t mask = low_bits(counter_.proven.width);
        std::uint64_t top = 0;
        for (const Pair& pair : pairs_) {
            top = std::max({top, pair.old & mask, pair.now & mask});
        }
        const auto falls = std::ranges::count_if(
            pairs_, [&](const Pair& pair) { return (pair.old & mask) > (pair.now & mask); });
        const auto exact = std::ranges::count_if(
            pairs_, [&](const Pair& pair) { return (pair.old & mask) == top && (pair.now & mask) == 0; });
        const std::uint64_t modulus = top + counter_.step;
        if (modulus > top && modulus <= mask && exact >= (modulus % 10 == 0 ? 1 : 2) && 2 * exact >= falls) {
            counter_.modulus = modulus;
            counter_.has_wrapped = true;
        }
    }

    /// Returns false if the field does not behave as a counter.
    bool rate() {
        const unsigned width = counter_.proven.width;
        std::size_t stalls = 0;
        double skips = 0;
        double below_skips = 0;
        for (const Pair& pair : pairs_) {
            const bool is_past_top = counter_.modulus != 0 && pair.wraps(width);
            const std::uint64_t change =
                (pair.change(width) + (is_past_top ? counter_.modulus : 0)) & low_bits(width);
            const std::uint64_t steps = change % counter_.step == 0 ? change / counter_.step : 0;
            counter_.hits += steps == 1 ? 1 : 0;
            counter_.bits += steps == 1 ? 8 : steps == 0 ? -8 : std::max(-8.0, 6 - 2 * bits_of(steps));
            counter_.passed_over += std::clamp<std::uint64_t>(steps, 1, 32) - 1;
            stalls += steps == 0 ? 1 : 0;
            skips += steps == 2 ? 1 : 0;
            below_skips += steps == 2 ? pair.below : 0;
        }
        counter_.pairs = pairs_.size();
        counter_.bits -= choice_bits(counter_.hits, counter_.pairs);
        --counter_.sources;
        // The upper bits of a clock count too, but they stall, or skip just when the bits below them
        // overflow.
        const bool skips_by_carry =
            skips >= 3 && below_skips < -5 * skips && below_skips < -20 * std::sqrt(skips);
        const int in_byte = 15 & ~static_cast<int>(low_bits(4 - std::min(room_.shift, 4U)));
        const auto changes =
            std::ranges::count_if(pairs_, [&](const Pair& pair) { return (pair.toggled & in_byte) != 0; });
        counter_.may_top_a_number = share(changes, pairs_.size()) > 0.25;
        return share(counter_.hits, counter_.pairs) >= (counter_.may_top_a_number ? 0.8 : 0.6) &&
               share(stalls, counter_.pairs) <= 0.01 && !skips_by_carry &&
               (counter_.step == 1 || counter_.step < low_bits(width) / 4);
    }

    Bits room_;
    std::vector<Pair> pairs_;
    GuessedCounter counter_;
    /// Frames that equal their predecessors, as in a capture that has seen a packet twice.
    std::size_t copies_ = 0;
    unsigned proven_ = 1;
    unsigned widest_ = 1;
};

/// A split, and a bit that changes from nearly each frame of a source to the next.
struct CounterLead {
    const Split* split;
    Bits lowest;
    std::size_t toggles;
    int rank = 0;
};

std::vector<CounterLead> find_leads(Frames frames, std::span<const Split> splits, Offset from, Offset to) {
    std::vector<CounterLead> leads;
    std::set<Predecessors> seen;
    for (const Split& split : splits) {
        const Predecessors before = predecessors(frames, split.fields, split.is_by_sender);
        const std::size_t pairs = frames.size() - std::ranges::count(before, -1);
        if (2 * pairs < frames.size() || !seen.insert(before).second) {
            continue;
        }
        const Toggles toggles = count_toggles(frames, before, from, to);
        for (Offset place = 0; place < 8 * (to - from); ++place) {
            const std::size_t count = (toggles[place / 64][place % 8] >> (place / 8 % 8 * 8)) & 0xFFU;
            if (10 * count >= 7 * pairs) {
                leads.push_back({&split, {from + place / 8, static_cast<unsigned>(place % 8)}, count});
            }
        }
    }
    // No bit may crowd out the others with its many splits.
    std::ranges::stable_sort(leads, std::greater(), &CounterLead::toggles);
    std::array<int, 8 * widest_window> uses{};
    for (CounterLead& lead : leads) {
        lead.rank =
            lead.split == splits.data() ? 0 : uses[8 * (lead.lowest.byte - from) + lead.lowest.shift]++;
        lead.rank += static_cast<int>(40 * (1 - share(lead.toggles, frames.size())));
    }
    std::ranges::stable_sort(leads, {}, &CounterLead::rank);
    leads.resize(std::min(leads.size(), (40'000 + 4'000'000 / frames.size()) / frames.size()));
    return leads;
}

bool has_bit(const Bits& field, Offset byte, unsigned bit) {
    const Offset place = 8 * (field.order == ByteOrder::little ? byte - field.byte : field.byte - byte) + bit;
    return place >= field.shift && place < field.shift + field.width;
}

/// The widest field from `lowest` up that stays in the window and clear of other fields.
Bits room_above(Bits lowest, Offset from, Offset to, std::span<const Bits> others) {
    for (lowest.width = 0; lowest.shift + lowest.width < 64; ++lowest.width) {
        const unsigned place = lowest.shift + lowest.width;
        const Offset byte = lowest.byte + (lowest.order == ByteOrder::little ? 1 : -1) * Offset{place / 8};
        if (byte < from || byte >= to ||
            std::ranges::any_of(others, [&](const Bits& other) { return has_bit(other, byte, place % 8); })) {
            break;
        }
    }
    return lowest;
}

/// Widens the fields over the constant bits of their bytes, where sources that come later may differ.
void round_fields(Frames frames, GuessedCounter& counter, const std::optional<Bits>& taken) {
    const auto is_free = [&](Offset byte, unsigned bit) {
        return ((changing_bits(frames, byte) >> bit) & 1U) == 0 && !has_bit(counter.field, byte, bit) &&
               !(taken && has_bit(*taken, byte, bit));
    };
    for (Bits& field : counter.source) {
        while (field.shift + field.width < 8 && is_free(field.byte, field.shift + field.width)) {
            ++field.width;
        }
        for (; field.shift % 4 != 0 && is_free(field.byte, field.shift - 1); --field.shift) {
            ++field.width;
        }
    }
    const Bits below{counter.field.byte, 0, counter.field.shift};
    bool is_step = below.read(frames[0].at) == 0;
    for (unsigned bit = 0; bit < below.width; ++bit) {
        is_step = is_step && is_free(below.byte, bit) &&
                  std::ranges::none_of(counter.source,
                                       [&](const Bits& id) { return has_bit(id, below.byte, bit); });
    }
    if (is_step) {
        counter.step <<= below.width;
        counter.modulus <<= below.width;
        for (Bits* field : {&counter.field, &counter.proven}) {
            *field = {field->byte, 0, field->width + below.width, field->order};
        }
    }
}

/// Whether the source is a few bits just below the counter. Any counter can be split in that way.
bool is_own_low_bits(const GuessedCounter& counter) {
    const Bits& field = counter.field;

    return field.shift % 4 != 0 && std::ranges::any_of(counter.source, [&](const Bits& id) {
               return id.width < 4 && has_bit(id, field.byte, field.shift - 1);
           });
}

/// The bits that state a counter and its source.
double stating_cost(const GuessedCounter& counter, Offset from) {
    const Bits& field = counter.proven;
    // The upper bytes of a counter tell sources apart too, but only until they change.
    double doubt = 0;
    for (const Bits& id : counter.source) {
        const bool is_above = field.widened(64 - field.shift).covers(id.byte) && id.byte != field.byte;
        doubt += !is_above || counter.field.width < 8              ? 0
                 : field.widened(32 - field.shift).covers(id.byte) ? 12
                                                                   : 6;
        doubt += is_above && counter.field.width >= 8 && !counter.is_interleaved ? counter.bits / 10 : 0;
        doubt += is_above && counter.source.size() > 1 ? 24 : 0;
        doubt += id.shift % 4 == 0 ? 0 : 0.5;
        doubt -= id.width / 32.0;
    }
    return doubt + bits_of(2 + field.byte - from) + (field.shift == 0 ? 0 : 5) + 3 * bits_of(counter.step) +
           (field.is_whole_bytes() ? 0 : 2) + (counter.is_by_sender ? 5 : 0) +
           4 * static_cast<double>(counter.source.size()) + static_cast<double>(counter.sources) -
           counter.field.width / 64.0;
}

/// The bits that a counter saves, weighed by how often such a field is something else.
double worth_of(const GuessedCounter& counter) {
    // A steady clock, or a ramp in the payload, counts as well as a counter does, but in larger steps.
    double trust = counter.step == 1 ? 1 : counter.step < 64 ? 0.97 : 0.8;
    if (counter.may_top_a_number) {
        trust *= counter.field.shift % 4 == 0 ? 0.98 : 0.85;
    }
    // In a few frames, the ids of sources that take turns look like a counter too.
    if (counter.field.shift != 0 && counter.hits < 24) {
        trust *= 0.4;
    }
    // A counter's upper bits count too, but the whole counter is wider.
    trust *= 1 + 0.003 * std::min(counter.proven.width, 12U);
    // The true byte order carries into the next byte, where the other one seems to wrap.
    return counter.bits * trust + (counter.has_wrapped ? 0 : 0.25) + counter.proven.width / 8.0;
}

/// Keeps the best of the counters that it is told to try.
class CounterContest {
public:
    CounterContest(Offset from, Offset to, const std::optional<Bits>& taken)
        : from_(from), to_(to), taken_(taken) {}

    void try_counter(Frames frames, const Split& split, Bits lowest) {
        std::vector<Bits> others = split.fields;
        if (taken_) {
            others.push_back(*taken_);
        }
        const Predecessors before = predecessors(frames, split.fields, split.is_by_sender);
        for (const ByteOrder order : {ByteOrder::little, ByteOrder::big}) {
            lowest.order = order;
            std::optional<GuessedCounter> counter =
                CounterFit(frames, before, room_above(lowest, from_, to_, others)).fit();
            if (!counter) {
                continue;
            }
            counter->source = split.fields;
            counter->is_by_sender = split.is_by_sender;
            counter->bits -= stating_cost(*counter, from_);
            counter->may_top_a_number = counter->may_top_a_number || is_own_low_bits(*counter);
            if (counter->may_top_a_number && share(counter->passed_over, counter->pairs) > 0.3) {
                continue;
            }
            const double worth = worth_of(*counter);
            const auto narrowness =
                static_cast<double>(counter->hits * (8 - std::min(8U, counter->field.width)));
            const bool is_enough = counter->sources == 1 || counter->hits >= 8;
            if (is_enough && counter->bits - narrowness > 4 && worth > worth_) {
                best = std::move(counter);
                worth_ = worth;
            }
        }
    }

    std::optional<GuessedCounter> best;

private:
    Offset from_;
    Offset to_;
    std::optional<Bits> taken_;
    double worth_ = 0;
};

/// The splits under which the bit `lowest` changes most often, with the plainest first.
std::vector<const Split*> splits_for(Frames frames, std::span<const Split> splits, const Bits& lowest) {
    std::vector<std::pair<std::size_t, const Split*>> rated;
    for (const Split& split : splits) {
        const Predecessors before = predecessors(frames, split.fields, split.is_by_sender);
        std::size_t faults = 0;
        for (std::size_t i = 0; i < frames.size(); ++i) {
            faults += before[i] < 0                                                    ? 1
                      : lowest.read(frames[i].at) == lowest.read(frames[before[i]].at) ? 2
                                                                                       : 0;
        }
        const bool is_plain =
            split.fields.empty() || (split.fields.size() == 1 && split.fields[0].shift % 4 == 0);
        rated.emplace_back(faults + (is_plain ? 0 : 2), &split);
    }
    std::ranges::sort(rated);
    std::vector<const Split*> found;
    for (std::size_t i = 0; i < std::min<std::size_t>(rated.size(), 48); ++i) {
        found.push_back(rated[i].second);
    }
    return found;
}

}  // namespace

Predecessors predecessors(Frames frames, std::span<const Bits> source, bool by_sender) {
    std::array<std::int32_t, 256> last_of_small{};
    last_of_small.fill(-1);
    std::unordered_map<std::uint64_t, std::int32_t> last_of_large;
    Predecessors before(frames.size());
    for (std::size_t i = 0; i < frames.size(); ++i) {
        std::uint64_t id = by_sender ? frames[i].sender : 0;
        for (const Bits& field : source) {
            id = id << field.width | field.read(frames[i].at);
        }
        std::int32_t& last = id < 256 ? last_of_small[id] : last_of_large.try_emplace(id, -1).first->second;
        before[i] = std::exchange(last, static_cast<std::int32_t>(i));
    }
    return before;
}

std::optional<GuessedCounter> find_counter(Frames frames, Offset from, Offset to,
                                           const std::optional<Bits>& taken) {
    to = std::min(to, from + widest_window);
    const Frames screened = at_most(frames, frames_screened);
    const std::vector<Split> splits = possible_splits(screened, from, to);

    // The first round finds the counter's lowest bit, the second its source, and the last its upper bits.
    CounterContest first(from, to, taken);
    for (const CounterLead& lead : find_leads(screened, splits, from, to)) {
        first.try_counter(at_most(frames, 2 * frames_screened), *lead.split, lead.lowest);
    }
    if (!first.best) {
        return std::nullopt;
    }
    const Bits lowest = first.best->field.widened(1);
    CounterContest second(from, to, taken);
    second.try_counter(at_most(frames, frames_rated), {first.best->source, first.best->is_by_sender}, lowest);
    for (const Split* split : splits_for(screened, splits, lowest)) {
        second.try_counter(at_most(frames, frames_rated), *split, lowest);
    }
    // The source that won may hold the counter's lowest bit.
    if (lowest.shift != 0 && !first.best->source.empty()) {
        const Bits lower{lowest.byte, lowest.shift - 1, 1};
        for (const Split* split : splits_for(screened, splits, lower)) {
            second.try_counter(at_most(frames, frames_rated), *split, lower);
        }
    }
    if (!second.best) {
        return std::nullopt;
    }
    CounterContest last(from, to, taken);
    last.try_counter(frames, {second.best->source, second.best->is_by_sender}, second.best->field);
    if (last.best) {
        round_fields(frames, *last.best, taken);
    }
    return last.best;
}

}  // namespace weir::format::guess
