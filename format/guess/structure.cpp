#include "format/guess/structure.h"

#include <tuple>

namespace weir::format::guess {
namespace {

constexpr Offset longest_header = 64;
/// Some boards put their clock behind the payload.
constexpr Offset clock_reach = 2048;

/// Whether nearly all frames have the same byte there. A few may be damaged.
std::optional<unsigned> constant_at(Frames frames, Offset offset) {
    for (const SeenFrame& model : {frames[frames.size() / 2], frames[0]}) {
        std::size_t others = 0;
        for (std::size_t i = 0; i < frames.size() && others <= frames.size() / 100; ++i) {
            others += frames[i][offset] != model[offset] ? 1 : 0;
        }
        if (others <= frames.size() / 100) {
            return model[offset];
        }
    }
    return std::nullopt;
}

std::vector<Bits> known_fields(const Structure& found) {
    std::vector<Bits> fields;
    if (found.has_length_field()) {
        fields.push_back(*found.length->field);
    }
    if (found.counter) {
        fields.push_back(found.counter->field);
        std::ranges::copy(found.counter->source, std::back_inserter(fields));
    }
    if (found.clock) {
        fields.push_back(found.clock->field);
    }
    return fields;
}

/// The magic is an early run of constant bytes that belong to no field. Zeros are too common to be one.
void find_magic(Structure& found) {
    const std::vector<Bits> fields = known_fields(found);
    std::vector<unsigned> constants;
    for (Offset offset = 0; offset < std::min(longest_header, static_cast<Offset>(found.shortest));
         ++offset) {
        const bool is_taken =
            std::ranges::any_of(fields, [&](const Bits& field) { return field.covers(offset); });
        constants.push_back(is_taken ? 0 : constant_at(found.frames, offset).value_or(0));
    }
    double best = 0;
    for (Offset begin = 0; begin < std::min(std::ssize(constants), longest_header / 2); ++begin) {
        Offset size = 0;
        while (size < 4 && begin + size < std::ssize(constants) && constants[begin + size] != 0) {
            ++size;
        }
        const double worth = static_cast<double>(size) / (1 + static_cast<double>(begin) / 2);
        const auto model = std::ranges::find_if(found.frames, [&](const SeenFrame& frame) {
            return std::equal(&constants[begin], &constants[begin] + size, frame.at + begin,
                              [](unsigned value, std::byte byte) { return std::byte(value) == byte; });
        });
        // Past the start, one value is more often a setting, the top of a number or a filler.
        const bool is_varied =
            std::count(&constants[begin], &constants[begin] + size, constants[begin]) < size;
        if (worth > best && (is_varied || begin == 0) && model != found.frames.end()) {
            best = worth;
            found.magic = {model->at + begin, static_cast<std::size_t>(size)};
            found.magic_offset = begin;
        }
    }
}

/// Finds the counter. Where the frames' start is a guess, the counter may show that they start earlier.
void count_frames(const Sample& sample, Structure& found) {
    found.shortest = std::ranges::min(found.frames, {}, &SeenFrame::size).size;
    found.longest = std::ranges::max(found.frames, {}, &SeenFrame::size).size;
    const auto shortest = static_cast<Offset>(found.shortest);
    const std::optional<Bits> taken = found.length ? found.length->field : std::nullopt;
    const Offset from =
        found.is_aligned ? 0 : -std::min<Offset>(8, (shortest - (taken ? taken->end() : 0)) / 4);
    found.counter = find_counter(found.frames, from, from + shortest, taken);
    if (!found.counter) {
        return;
    }
    Offset start = std::min<Offset>(0, found.counter->field.begin());
    for (const Bits& field : found.counter->source) {
        start = std::min(start, field.begin());
    }
    if (start == 0) {
        return;
    }
    for (SeenFrame& frame : found.frames) {
        frame.at += start;
    }
    std::erase_if(found.frames, [&](const SeenFrame& frame) { return frame.at < sample.data(); });
    for (Bits& field : found.counter->source) {
        field.byte -= start;
    }
    found.counter->field.byte -= start;
    found.counter->proven.byte -= start;
    if (taken) {
        found.length->field->byte -= start;
    }
}

void find_clock_and_magic(Structure& found) {
    // A magic that is text, or at the very start, must not be taken for the top of a clock.
    find_magic(found);
    std::vector<Bits> taken = known_fields(found);
    const bool is_text = found.magic.size() >= 3 && is_plain_text(found.magic);
    const Offset kept = is_text                   ? std::ssize(found.magic)
                        : found.magic_offset == 0 ? std::min<Offset>(std::ssize(found.magic), 2)
                                                  : 0;
    for (Offset offset = 0; offset < kept; ++offset) {
        taken.push_back({found.magic_offset + offset});
    }
    const bool has_arrivals = found.frames.front().arrival != found.frames.back().arrival;
    const Predecessors before =
        found.counter ? predecessors(found.frames, found.counter->source, found.counter->is_by_sender)
                      : predecessors(found.frames, {}, true);
    const Offset reach =
        std::min(has_arrivals ? clock_reach : longest_header, static_cast<Offset>(found.shortest));
    const auto proof =
        std::ranges::find_if(taken, [&](const Bits& field) { return shows_order(found.frames, field); });
    found.clock = find_clock(found.frames, before, reach, taken,
                             proof == taken.end() ? std::nullopt : std::optional(proof->order));
    found.magic = {};
    find_magic(found);
}

/// The chain may have been picked up late, so this looks for earlier frames that lead to its first.
std::size_t find_lead(const Sample& sample, const Structure& found) {
    std::vector<std::pair<Offset, unsigned>> constants;
    const Offset end = found.magic.empty() ? std::min<Offset>(16, static_cast<Offset>(found.shortest))
                                           : found.magic_offset + std::ssize(found.magic);
    for (Offset offset = found.magic.empty() ? 0 : found.magic_offset; offset < end; ++offset) {
        if (const auto value = constant_at(found.frames, offset)) {
            constants.emplace_back(offset, *value);
        }
    }
    Offset first = found.frames[0].at - sample.data();
    const auto reach = static_cast<Offset>(2 * found.longest);
    for (Offset place = first - 1; place >= std::max<Offset>(0, first - reach); --place) {
        const SeenFrame frame{sample.data() + place};
        const Offset size = found.length->of(frame.at);
        const auto kept =
            std::ranges::count_if(constants, [&](auto& one) { return frame[one.first] == one.second; });
        if (4 * kept >= 3 * std::ssize(constants) && 2 * size >= static_cast<Offset>(found.shortest) &&
            place + size == first) {
            first = place;
        }
    }
    return static_cast<std::size_t>(first);
}

/// A field of two bytes with zeros above it most likely has four.
void widen_length(Structure& found) {
    Bits& field = *found.length->field;
    const Bits wider = field.widened(32);
    if (field.width != 16 || field.shift != 0 || wider.begin() < 0 || wider.begin() % 4 != 0 ||
        wider.end() > static_cast<Offset>(found.shortest)) {
        return;
    }
    const auto overlaps = [&](const Bits& other) {
        return other.begin() < wider.end() && wider.begin() < other.end();
    };
    const auto is_same = [&](const SeenFrame& frame) { return wider.read(frame.at) == field.read(frame.at); };
    if (std::ranges::count_if(known_fields(found), overlaps) == 1 &&
        std::ranges::all_of(found.frames, is_same)) {
        field = wider;
    }
}

void find_stated_length(Structure& found) {
    const Offset size = found.length->add;
    for (Offset offset = 0; offset + 2 <= std::min(size, longest_header / 2); offset += 2) {
        for (const Bits field : {Bits{offset, 0, 16}, Bits{offset + 1, 0, 16, ByteOrder::big}}) {
            const auto value = static_cast<Offset>(field.read(found.frames[0].at));
            const bool is_constant =
                constant_at(found.frames, offset) && constant_at(found.frames, offset + 1);
            if (is_constant && value >= 16 && size % value == 0 && size / value <= 8 &&
                std::has_single_bit(static_cast<std::size_t>(size / value))) {
                found.stated_length = {field, size / value};
                return;
            }
        }
    }
}

double counter_bits(const Structure& found) {
    return found.counter ? found.counter->bits : 0;
}

/// Among all the chains and fields that are tried, some count a few frames by chance. So a weak counter needs
/// a magic beside it, or frames that fill the file exactly.
bool is_counter_telling(const Sample& sample, const Structure& found) {
    if (!found.counter || found.counter->bits > 150 || found.magic.size() >= 2) {
        return found.counter.has_value();
    }
    const bool is_plain =
        found.counter->source.empty() && found.counter->step == 1 && found.counter->field.width >= 16;
    return is_plain && found.frames[0].at == sample.data() && !found.has_length_field() &&
           sample.whole_size() % found.shortest == 0;
}

/// A chain, and what its frames hold.
struct Contender {
    Structure structure;
    double bits = 0;
    std::size_t breaks = 0;
    /// Records inside a payload recur as frames do, but they neither count nor state their lengths.
    bool is_framelike = false;
};

std::optional<Structure> structure_of_stream(const Sample& sample) {
    const Background background(sample);
    std::vector<Contender> contenders;
    for (Chain& chain : find_chains(background)) {
        Structure found{std::move(chain.frames), chain.length, chain.is_aligned};
        count_frames(sample, found);
        const auto usual =
            std::ranges::count(found.frames, found.frames[found.frames.size() / 2].size, &SeenFrame::size);
        const bool varies = std::ssize(found.frames) - usual >= 8;
        // Lengths with nothing else to show for them must tile the sample from its first byte.
        const bool is_flawless = chain.breaks == 0 && found.frames[0].at == sample.data() &&
                                 chain.bits > 8 * static_cast<double>(found.frames.size());
        find_magic(found);
        const bool is_framelike =
            is_counter_telling(sample, found) || (varies && (found.magic.size() >= 2 || is_flawless));
        if (!is_framelike && found.magic.size() < 2) {
            continue;
        }
        const double counted = found.counter ? found.counter->bits / (found.counter->step < 64 ? 1 : 2) : 0;
        const double bits = chain.bits + counted / (1 + static_cast<double>(chain.breaks) / 8);
        contenders.push_back({std::move(found), bits, chain.breaks, is_framelike});
    }
    // A counter in many frames is the best evidence. In a few long ones it must not outweigh everything else.
    const auto rank = [](const Contender& one) {
        const bool is_strong =
            one.is_framelike && (!one.structure.counter || one.structure.counter->bits > 30);
        return std::tuple(counter_bits(one.structure) > 500, is_strong,
                          one.bits * (one.is_framelike ? 2 : 1));
    };
    std::ranges::stable_sort(contenders, std::greater(), rank);
    if (contenders.empty()) {
        return std::nullopt;
    }
    // Several frames taken for one can save more than the true frames do, if their sources take turns.
    Contender* best = contenders.data();
    for (Contender& other : contenders) {
        if (share(other.structure.frames.size(), best->structure.frames.size()) > 1.05 &&
            other.bits > 0.25 * contenders[0].bits && other.breaks <= best->breaks &&
            counter_bits(other.structure) >= counter_bits(best->structure) &&
            (!other.structure.has_length_field() || best->structure.has_length_field()) &&
            other.is_framelike >= best->is_framelike) {
            best = &other;
        }
    }
    Structure& found = best->structure;
    find_clock_and_magic(found);
    found.lead = find_lead(sample, found);
    if (found.has_length_field()) {
        widen_length(found);
    } else {
        find_stated_length(found);
    }
    // The best of very many tries saves some bits even in noise.

    const bool is_most = share(found.lead, sample.size()) < 0.5;
    return is_most && best->bits > 40 ? std::optional(std::move(found)) : std::nullopt;
}

/// Looks for several frames in each datagram.
std::optional<Structure> structure_inside(const Sample& sample, Frames datagrams) {
    std::optional<Structure> found = structure_of_stream(sample);
    if (!found || !(found->counter || found->has_length_field())) {
        return std::nullopt;
    }
    std::vector<SeenFrame> frames;
    std::size_t whole = 0;
    for (const SeenFrame& datagram : datagrams) {
        const std::size_t earlier = frames.size();
        const std::byte* at = datagram.at;
        const std::byte* end = at + datagram.size;
        for (Offset size = 0; at < end && (size = found->length->of(at)) >= 4 && size <= end - at;
             at += size) {
            frames.push_back({at, static_cast<std::size_t>(size), datagram.arrival, datagram.sender});
        }
        whole += at == end ? 1 : 0;
        frames.resize(at == end ? frames.size() : earlier);
    }
    if (share(whole, datagrams.size()) < 0.95 || 4 * frames.size() < 5 * datagrams.size()) {
        return std::nullopt;
    }
    return Structure{std::move(frames), found->length};
}

std::optional<Structure> structure_of_capture(const Sample& sample, Frames datagrams) {
    Structure found{{datagrams.begin(), datagrams.end()}};
    // A few short datagrams, such as replies to commands, must not hide the header of the others.
    std::vector<SeenFrame> by_size = found.frames;
    std::ranges::sort(by_size, {}, &SeenFrame::size);
    const std::size_t usual = std::min<std::size_t>(by_size[by_size.size() / 100].size, longest_header);
    std::erase_if(found.frames,
                  [&](const SeenFrame& frame) { return frame.size < std::max<std::size_t>(usual, 1); });
    if (found.frames.size() < 2) {
        return std::nullopt;
    }
    const Frames some = Frames(found.frames).first(std::min<std::size_t>(found.frames.size(), 2000));
    found.length = find_length_field(some, 0, static_cast<Offset>(usual));
    const auto is_right = [&](const SeenFrame& frame) {
        return found.length->of(frame.at) == static_cast<Offset>(frame.size);
    };
    if (found.length && share(std::ranges::count_if(found.frames, is_right), found.frames.size()) < 0.98) {
        found.length.reset();
    }
    count_frames(sample, found);
    if (std::optional<Structure> inside = found.length ? std::nullopt : structure_inside(sample, datagrams)) {
        count_frames(sample, *inside);
        if (!found.counter || (inside->counter && inside->counter->hits > found.counter->hits)) {
            found = std::move(*inside);
        }
    }
    find_clock_and_magic(found);
    const bool has_magic = found.magic.size() * (found.frames.size() - 1) >= 4;
    return found.length || found.counter || found.clock || has_magic ? std::optional(std::move(found))
                                                                     : std::nullopt;
}

}  // namespace

bool shows_order(Frames frames, const Bits& field) {
    int changing = 0;
    for (Offset offset = field.begin(); offset < field.end(); ++offset) {
        const auto differs = [&](const SeenFrame& frame) { return frame[offset] != frames[0][offset]; };
        changing += std::ranges::any_of(frames, differs) ? 1 : 0;
    }
    return changing > 1;
}

bool is_plain_text(ByteView bytes) {
    return std::ranges::all_of(bytes_text(bytes),
                               [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; });
}

std::optional<Structure> find_structure(const Sample& sample, Frames datagrams) {
    return datagrams.empty() ? structure_of_stream(sample) : structure_of_capture(sample, datagrams);
}

}  // namespace weir::format::guess
