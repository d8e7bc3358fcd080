#include "format/guess/chains.h"

#include <map>
#include <random>
#include <set>
#include <utility>

namespace weir::format::guess {
namespace {

constexpr Offset shortest_guessed = 4;
/// How far from an anchor the fields of its header are sought.
constexpr Offset header_reach = 48;
/// Chains are compared on this many frames, and the best are then followed through the whole sample.
constexpr std::size_t frames_compared = 300;
constexpr std::size_t most_chain_frames = 200'000;

/// A rule for lengths, and where to start following it.
struct Hypothesis {
    GuessedLength length;
    const std::byte* start = nullptr;
    /// Bytes that recur where frames are. Without them the rule is followed blindly.
    ByteView anchor;
    /// What it saves in the whole sample, and in each frame.
    double bits = 0;
    double bits_each = 0;
};

/// Follows the lengths of a hypothesis through a sample.
class ChainWalker {
public:
    ChainWalker(const Sample& sample, const Hypothesis& hypothesis)
        : end_(sample.data() + sample.size()), rule_(hypothesis) {}

    /// The last frame may overrun the sample a little, because an anchor lies inside its frame.
    const std::byte* next(const std::byte* at) const {
        const Offset size = at < end_ ? rule_.length.of(at) : 0;
        return size >= shortest_guessed && size <= end_ - at + 2 * header_reach ? at + size : nullptr;
    }

    Chain walk(std::size_t most) const {
        Chain chain{.length = rule_.length};
        const std::byte* at = rule_.anchor.empty() ? rule_.start : find_again(rule_.start);
        bool is_blind = rule_.anchor.empty();
        while (at != nullptr && chain.frames.size() < most) {
            if (!is_blind && !leads_to_anchor(at, 64)) {
                if (const std::byte* again = find_again(at + 1)) {
                    ++chain.breaks;
                    at = again;
                    continue;
                }
                is_blind = true;
            }
            const std::byte* after = next(at);
            if (after != nullptr) {
                chain.frames.push_back({at, static_cast<std::size_t>(after - at)});
            }
            at = after;
        }
        return chain;
    }

private:
    bool is_anchor(const std::byte* at) const {
        return at != nullptr && std::memcmp(at, rule_.anchor.data(), rule_.anchor.size()) == 0;
    }

    /// A garbled length may hit a later frame by chance, but hardly after passing over a pair of them.
    bool leads_to_anchor(const std::byte* at, int hops) const {
        do {
            at = next(at);
        } while (at != nullptr && !is_anchor(at) && --hops > 0);
        return is_anchor(at);
    }

    const std::byte* find_again(const std::byte* at) const {
        for (int tries = 0; tries < 256 && at < end_; ++tries, ++at) {
            at = static_cast<const std::byte*>(
                ::memmem(at, end_ - at, rule_.anchor.data(), rule_.anchor.size()));
            if (at == nullptr || (leads_to_anchor(at, 1) && leads_to_anchor(next(at), 16))) {
                return at;
            }
        }
        return nullptr;
    }

    const std::byte* end_;
    const Hypothesis& rule_;
};

Frames first_frames(const Chain& chain, std::size_t most) {
    return Frames(chain.frames).first(std::min(most, chain.frames.size()));
}

Offset mean_size(const Chain& chain) {
    return (chain.frames.back().at + chain.frames.back().size - chain.frames[0].at) /
           std::ssize(chain.frames);
}

/// The bits that the chain would save in the whole sample, or 0 if it does not tile the stream.
double rate_chain(const Background& background, const Chain& chain, std::size_t most) {
    const Sample& sample = background.sample();
    const std::size_t count = chain.frames.size();
    if (count < 2 || chain.breaks > 1 + count / 25) {
        return 0;
    }
    std::size_t covered = 0;
    std::size_t longest = 0;
    for (const SeenFrame& frame : chain.frames) {
        covered += frame.size;
        longest = std::max(longest, frame.size);
    }
    const std::byte* end = sample.data() + sample.size();
    const std::byte* reached = chain.frames.back().at + chain.frames.back().size;
    const std::byte* judged =
        count == most || end - reached < static_cast<Offset>(2 * longest) ? reached : end;
    if (share(covered, judged - chain.frames[0].at) < 0.7) {
        return 0;
    }
    const Frames frames = first_frames(chain, frames_compared);
    const Offset window = std::min(mean_size(chain), 2 * header_reach);
    // What a payload's words have in common shows at any word, so the saving at random words does not count.
    std::vector<SeenFrame> control(frames.begin(), frames.end());
    std::minstd_rand random;
    for (SeenFrame& frame : control) {
        frame.at += 4 * (random() % 64);
    }
    double bits = 0;
    double plain_bits = 0;
    for (Offset offset = -window / 3; offset < window - window / 3; ++offset) {
        const double saving = background.saving(frames, offset);
        if (saving > 0) {
            const double anywhere = 2 * background.saving(control, offset, 8, 0.3);
            bits += std::max(0.0, saving - anywhere);
            plain_bits += std::max(0.0, background.saving(frames, offset, 1) - anywhere);
        }
    }
    // Only an id and a counter need a longer memory. Pieces of a payload that never changes would profit too.
    bits = std::min(bits, plain_bits + 24 * static_cast<double>(frames.size()));
    if (bits < 1.5 * static_cast<double>(frames.size())) {
        return 0;
    }
    // The rule must be stated too, and a field takes more to state than a number.
    bits -= bits_of(longest) + (chain.length.field ? 12 + bits_of(1 + std::abs(chain.length.add)) : 0);
    bits += sample.is_whole() && std::abs(end - reached) < header_reach ? bits_of(longest) / 2 : 0;
    const double scale =
        share(count, frames.size()) * share(end - chain.frames[0].at, judged - chain.frames[0].at);
    return std::max(0.0, bits) * scale / (1 + static_cast<double>(chain.breaks) / 8);
}

/// Collects and rates hypotheses.
class ChainSearch {
public:
    explicit ChainSearch(const Background& background)
        : background_(background), sample_(background.sample()) {}

    /// The distances between an anchor's occurrences are either equal, or given by a field near it.
    void try_anchor(ByteView anchor) {
        std::vector<SeenFrame> gaps;
        std::map<std::size_t, std::size_t> counts;
        const std::byte* end = sample_.data() + sample_.size();
        for (const std::byte* at = anchor.data(); gaps.size() < 400 && end - at > shortest_guessed;) {
            const std::byte* from = at + shortest_guessed;
            const auto* next =
                static_cast<const std::byte*>(::memmem(from, end - from, anchor.data(), anchor.size()));
            if (next == nullptr) {
                break;
            }
            gaps.push_back({at, static_cast<std::size_t>(next - at)});
            ++counts[gaps.back().size];
            at = next;
        }
        if (gaps.size() < 2) {
            return;
        }
        const auto [size, count] = *std::ranges::max_element(counts, {}, [](const auto& entry) {
            return static_cast<double>(entry.second) * bits_of(entry.first);
        });
        if (count >= 2 && count >= gaps.size() / 16) {
            add({{.add = static_cast<Offset>(size)}, anchor.data(), anchor});
        }
        if (const auto length = find_length_field(gaps, -header_reach, header_reach)) {
            add({*length, anchor.data(), anchor});
        }
    }

    /// Most files start with a frame, so plain rules are tried from there. They need no anchor.
    void try_from_start() {
        std::vector<Hypothesis> found;
        const auto consider = [&](const GuessedLength& length) {
            if (const double bits = likeness(length); bits > 0) {
                found.push_back({length, sample_.data(), {}, bits});
            }
        };
        const auto take_best = [&] {
            std::ranges::stable_sort(found, std::greater(), &Hypothesis::bits);
            std::for_each_n(found.begin(), std::min<std::size_t>(found.size(), 24),
                            [&](auto& one) { add(one); });
            found.clear();
        };
        for (std::size_t size = shortest_guessed; size <= sample_.size() / 2; ++size) {
            if (size <= 16 * kib) {
                consider({.add = static_cast<Offset>(size)});
            }
        }
        for (ByteCount count = 2; count <= sample_.whole_size() / (16 * kib) && count < 10'000'000; ++count) {
            if (sample_.whole_size() % count == 0) {
                consider({.add = static_cast<Offset>(sample_.whole_size() / count)});
            }
        }
        take_best();
        for (Offset byte = 0; byte < 24; ++byte) {
            for (const Bits field :
                 {Bits{byte, 0, 8}, Bits{byte, 0, 16}, Bits{byte + 1, 0, 16, ByteOrder::big}}) {
                for (Offset rule = 0; rule < Offset{4} * 49; ++rule) {
                    consider({field, Offset{1} << (rule % 4), rule / 4});
                }
            }
        }
        take_best();
    }

    /// A field may seem to give a length that is fixed. Sources that take turns make several frames look like
    /// one. And if the payload never changes, then the header is where something does.
    void try_variants() {
        for (const Hypothesis& varying : best(true, 3)) {
            const Chain chain = ChainWalker(sample_, varying).walk(frames_compared);
            const std::size_t usual = chain.frames[chain.frames.size() / 2].size;
            Hypothesis fixed{{.add = static_cast<Offset>(usual)}, varying.start};
            fixed.bits =
                rate_chain(background_, ChainWalker(sample_, fixed).walk(frames_compared), frames_compared);
            if (fixed.bits > 0) {
                extra_.push_back(fixed);
            }
        }
        for (const Hypothesis& whole : best(false, 2)) {
            const Offset size = whole.length.add;
            for (Offset parts = 2; parts <= 64 && size / parts >= shortest_guessed; ++parts) {
                if (size % parts == 0) {
                    add({{.add = size / parts}, whole.start});
                }
            }
        }
        for (const Hypothesis& whole : best(false, 2)) {
            const Chain chain = ChainWalker(sample_, whole).walk(16);
            const Frames frames = first_frames(chain, chain.frames.size() - 1);
            Offset still = 0;
            for (Offset offset = 0; offset < whole.length.add && frames.size() > 2; ++offset) {
                const auto is_same = [&](const SeenFrame& frame) {
                    return frame[offset] == frames[0][offset];
                };
                if (std::ranges::all_of(frames, is_same)) {
                    ++still;
                } else if (std::exchange(still, 0) >= std::min(header_reach, offset) && offset > 0) {
                    extra_.push_back({whole.length, frames[0].at + offset, {}, whole.bits});
                    break;
                }
            }
        }
    }

    std::vector<Hypothesis> finalists() const {
        std::vector<Hypothesis> all = best(true, 3);
        std::ranges::copy(best(false, 6), std::back_inserter(all));
        std::ranges::copy(extra_, std::back_inserter(all));
        // A few long frames save little in all, but much each.
        std::vector<std::pair<double, const Hypothesis*>> rich;
        for (const auto& [key, hypothesis] : by_size_) {
            rich.emplace_back(hypothesis.bits_each, &hypothesis);
        }
        std::ranges::stable_sort(rich, std::greater(), [](const auto& one) { return one.first; });
        for (std::size_t i = 0; i < std::min<std::size_t>(rich.size(), 3); ++i) {
            if (std::ranges::count(all, rich[i].second->bits, &Hypothesis::bits) == 0) {
                all.push_back(*rich[i].second);
            }
        }
        return all;
    }

private:
    /// A quick rating of a rule, by how much the starts of its first frames resemble each other.
    double likeness(const GuessedLength& length) const {
        const std::byte* at = sample_.data();
        double bits = 0;
        int hops = 0;
        for (; hops < 12; ++hops) {
            const Offset size = length.of(at);
            if (size < shortest_guessed || size >= sample_.data() + sample_.size() - at) {
                break;
            }
            for (Offset i = 0; i < std::min<Offset>(size, 32); ++i) {
                const bool is_alike = static_cast<std::uint8_t>(load<std::uint8_t>(at + size + i) -
                                                                load<std::uint8_t>(at + i)) <= 1;
                bits += is_alike ? background_.cost(at + size + i) : 0;
            }
            at += size;
            if (bits < 4 * (hops + 1)) {
                return 0;
            }
        }
        return hops == 0 ? 0 : bits / (hops + 1) - bits_of(at - sample_.data()) / 8;
    }

    void add(Hypothesis hypothesis) {
        const Chain chain = ChainWalker(sample_, hypothesis).walk(frames_compared);
        const auto differs = [&](const SeenFrame& frame) { return frame.size != chain.frames[0].size; };
        if (hypothesis.length.field && std::ranges::none_of(chain.frames, differs)) {
            return;
        }
        hypothesis.bits = rate_chain(background_, chain, frames_compared);
        if (hypothesis.bits > 0) {
            hypothesis.start = chain.frames[0].at;
            hypothesis.bits_each = hypothesis.bits * share(mean_size(chain), sample_.size());
            Hypothesis& rival = by_size_[{hypothesis.length.field.has_value(), mean_size(chain)}];
            rival = hypothesis.bits > rival.bits ? hypothesis : rival;
        }
    }

    std::vector<Hypothesis> best(bool varying, std::size_t most) const {
        std::vector<Hypothesis> found;
        for (const auto& [key, hypothesis] : by_size_) {
            if (key.first == varying) {
                found.push_back(hypothesis);
            }
        }
        std::ranges::stable_sort(found, std::greater(), &Hypothesis::bits);
        // The shortest frames that still save much must not be crowded out by their multiples.
        if (found.size() > most) {
            const auto shortest = std::ranges::min_element(found, {}, [&](const Hypothesis& one) {
                const bool divides = !varying && found[0].length.add % one.length.add == 0;
                return divides && one.bits > 0.2 * found[0].bits ? one.length.add : PTRDIFF_MAX;
            });
            if (shortest - found.begin() >= static_cast<Offset>(most)) {
                found[most - 1] = *shortest;
            }
            found.resize(most);
        }
        return found;
    }

    const Background& background_;
    const Sample& sample_;
    /// The best hypothesis of varying and of fixed lengths, for each mean size.
    std::map<std::pair<bool, Offset>, Hypothesis> by_size_;
    std::vector<Hypothesis> extra_;
};

/// The start of the run of predictable bytes around the anchor.
Offset header_start(const Background& background, const Chain& chain, Offset shortest) {
    const Frames frames = first_frames(chain, frames_compared);
    const auto is_telling = [&](Offset offset) {
        return background.saving(frames, offset) > 0.5 * static_cast<double>(frames.size()) ||
               (chain.length.field && chain.length.field->covers(offset));
    };
    Offset start = 0;
    Offset best = 0;
    Offset widest = 0;
    for (Offset offset = -1; offset >= -std::min(shortest, header_reach) && widest <= 8; --offset) {
        if (is_telling(offset)) {
            start = offset;
        } else if (start - offset > widest) {
            widest = start - offset;
            best = start;
        }
    }
    return chain.length.field ? std::min(best, chain.length.field->begin()) : best;
}

/// Moves a chain from its anchors to the starts of its frames. A start is likely if it is near that of the
/// predictable bytes, and much more so if the file starts or ends there.
void align_chain(const Background& background, Chain& chain) {
    const Sample& sample = background.sample();
    const std::byte* end = sample.data() + sample.size();
    const auto shortest = static_cast<Offset>(std::ranges::min(chain.frames, {}, &SeenFrame::size).size);
    const Offset header = header_start(background, chain, shortest);
    const SeenFrame last = chain.frames.back();
    std::optional<Bits>& field = chain.length.field;

    std::set<Offset> at_start = {sample.data() - chain.frames[0].at};
    std::set<Offset> at_end;
    if (!field) {
        const auto near_header = [&](Offset offset) {
            const Offset ahead = ((offset - header) % shortest + shortest) % shortest;
            return std::set{header + ahead, header + ahead - shortest};
        };
        at_start = near_header(*at_start.begin());
        if (sample.whole_size() != 0) {
            at_end = near_header(static_cast<Offset>(sample.whole_size()) - (last.at - sample.data()));
        }
    } else if (sample.is_whole()) {
        at_end = {end - last.at, end - last.at - static_cast<Offset>(last.size)};
    }
    Offset start = header;
    double best = 0;
    for (const std::set<Offset>* offsets : {&at_start, &at_end}) {
        for (const Offset offset : *offsets) {
            const std::size_t signs = at_start.count(offset) + at_end.count(offset);
            const double distance = bits_of(1 + std::abs(offset - header)) * (offset > header ? 2 : 1.25);
            const double bits = static_cast<double>(signs) * (3 + bits_of(mean_size(chain))) - distance;
            const bool holds_field =
                !field || (offset <= field->begin() && field->end() <= offset + shortest);
            if (bits > best && holds_field && (signs == 2 || std::abs(offset - header) <= header_reach)) {
                best = bits;
                start = offset;
            }
        }
    }
    chain.is_aligned = best > 0;
    std::erase_if(chain.frames, [&](const SeenFrame& frame) {
        return frame.at - sample.data() + start < 0 ||
               start + static_cast<Offset>(frame.size) > end - frame.at;
    });
    for (SeenFrame& frame : chain.frames) {
        frame.at += start;
    }
    if (field) {
        field->byte -= start;
    }
}

}  // namespace

std::vector<Chain> find_chains(const Background& background) {
    ChainSearch search(background);
    for (const ByteView anchor : find_anchors(background)) {
        search.try_anchor(anchor);
    }
    search.try_from_start();
    search.try_variants();

    std::vector<Chain> chains;
    for (const Hypothesis& hypothesis : search.finalists()) {
        Chain chain = ChainWalker(background.sample(), hypothesis).walk(most_chain_frames);
        if (chain.frames.size() >= 2 && rate_chain(background, chain, most_chain_frames) > 0) {
            chain.bits = hypothesis.bits;
            align_chain(background, chain);
            if (chain.frames.size() >= 2) {
                chains.push_back(std::move(chain));
            }
        }
    }
    return chains;
}

}  // namespace weir::format::guess
