#include "readout/format/source_tracker.h"

#include "core/hash.h"
#include "readout/format/layout.h"

namespace weir {
namespace {

/// The table is at most a quarter full, which keeps probing short.
constexpr unsigned table_bits = 14;
constexpr std::size_t table_size = std::size_t{1} << table_bits;
constexpr std::uint16_t vacant = UINT16_MAX;
static_assert(table_size >= 4 * max_sources && max_sources < vacant);

constexpr std::size_t plain_batch = 256;

std::size_t home_of(std::uint64_t key) {
    // Fibonacci hashing spreads consecutive ids evenly.
    return (key * 0x9e3779b97f4a7c15U) >> (64 - table_bits);
}

/// (to - from) modulo the counter's modulus.
std::uint64_t distance(const Sequence& rule, std::uint64_t from, std::uint64_t to) {
    return to >= from ? to - from : to - from + rule.top + 1;
}

std::uint64_t successor(const Sequence& rule, std::uint64_t value) {
    return value <= rule.top - rule.step ? value + rule.step : value + rule.step - rule.top - 1;
}

/// The marks on the numbers before a source's expected one. A number's age is 1 for the latest.
class Window {
public:
    Window(SourceState& source, std::size_t size) : source_(source), size_(size) {}

    bool is_marked(std::uint64_t age) const { return age != 0 && age <= source_.marked; }

    /// Marks a number as arrived, and returns whether it was missing.
    bool fill(std::size_t age) {
        const std::size_t bit = bit_of(age);
        const bool was_missing = (source_.missing[bit / 64] >> (bit % 64) & 1U) != 0;
        if (was_missing) {
            flip(bit);
            --source_.awaited;
        }
        return was_missing;
    }

    /// Moves on by `lost` numbers that are missing, and then one that arrived.
    void advance(std::uint64_t lost) {
        for (std::uint64_t left = std::min<std::uint64_t>(lost, size_); left != 0; --left) {
            slide();
            flip(bit_of(1));
            ++source_.awaited;
        }
        if (size_ != 0) {
            slide();
        }
        settle();
    }

    void clear() {
        source_.missing = {};
        source_.awaited = 0;
        source_.marked = 0;
        settle();
    }

private:
    std::size_t bit_of(std::size_t age) const { return (source_.head - age) % SourceState::max_window; }
    void flip(std::size_t bit) { source_.missing[bit / 64] ^= std::uint64_t{1} << (bit % 64); }

    void slide() {
        fill(size_);
        source_.head = (source_.head + 1) % SourceState::max_window;
        source_.marked += source_.marked < size_ ? 1 : 0;
    }

    void settle() {
        SourceCounts& counts = source_.counts;
        counts.missing_for_good = std::max(counts.missing_for_good, counts.missing - source_.awaited);
    }

    SourceState& source_;
    std::size_t size_;
};

/// Counts a frame of the current period whose counter is `value`, and returns how many it passed over.
[[gnu::noinline]] std::uint64_t judge(const Sequence& rule, SourceState& source, std::uint64_t value) {
    SourceCounts& counts = source.counts;
    Window window(source, rule.window);
    const std::uint64_t behind = distance(rule, value, source.expected);
    if (behind != 0 && behind % rule.step == 0 && window.is_marked(behind / rule.step)) {
        if (window.fill(behind / rule.step)) {
            ++counts.reordered;
            counts.missing = std::max(counts.missing - 1, counts.missing_for_good);
        } else {
            ++counts.repeated;
        }
        return 0;
    }
    const std::uint64_t ahead = distance(rule, source.expected, value);
    std::uint64_t lost = 0;
    if (ahead != 0 && ahead % rule.step == 0 && (rule.narrow || ahead <= rule.top / 2)) {
        lost = ahead / rule.step;
        // A few garbled 64-bit counters would otherwise wrap the count.
        counts.missing += std::min(lost, UINT64_MAX - counts.missing);
    } else if (ahead != 0) {
        ++counts.resets;
        window.clear();
    }
    window.advance(lost);
    source.expected = successor(rule, value);
    return lost;
}

/// Handles a frame whose period is not the current one. Returns false if it is of the period before.
[[gnu::noinline]] bool open_period(const Sequence& rule, SourceState& source, std::uint64_t period) {
    if (source.has_period_before != 0 && period == source.period_before) {
        ++source.counts.reordered;
        return false;
    }
    source.has_period_before = 1;
    source.period_before = source.period;
    source.period = period;
    source.expected = 0;
    Window(source, rule.window).clear();
    return true;
}

std::uint64_t reduced(const Sequence& rule, Ticks counter) {
    const bool needs_division = counter > rule.top && rule.top != UINT64_MAX;
    return static_cast<std::uint64_t>(needs_division ? counter % (rule.top + 1) : counter);
}

}  // namespace

SourceTracker::SourceTracker(const Format& format) : format_(format), table_(table_size, vacant) {
    const auto fields = format.fields().first(format.source_names().size());
    unsigned bits = 0;
    for (const NamedField& entry : fields) {
        const unsigned below = bits;
        bits += entry.field.width();
        key_is_exact_ = bits <= 64;
        key_parts_.push_back({entry.field, key_is_exact_ ? std::uint64_t{1} << below : mix(0, bits) | 1U});
    }
    const std::size_t most = fields.empty() ? 1 : max_sources + 1;
    sources_.reserve(most);
    keys_.reserve(most);
    is_changed_.reserve(most);
    changed_.reserve(most);
    gaps_.reserve(format.has_sequence() ? max_gaps : 0);
}

[[gnu::always_inline]] inline std::uint32_t SourceTracker::find(const std::byte* frame) {
    std::uint64_t key = 0;
    for (const KeyPart& part : key_parts_) {
        key += part.field.read(frame) * part.weight;
    }
    for (std::size_t slot = home_of(key); table_[slot] != vacant; slot = (slot + 1) % table_size) {
        const std::uint32_t position = table_[slot];
        if (keys_[position] == key && (key_is_exact_ || same_id(frame, sources_[position].counts)))
            [[likely]] {
            return position;
        }
    }
    return admit(frame);
}

[[gnu::noinline]] bool SourceTracker::same_id(const std::byte* frame, const SourceCounts& counts) const {
    for (std::size_t index = 0; index < key_parts_.size(); ++index) {
        if (key_parts_[index].field.read(frame) != counts.id[index]) {
            return false;
        }
    }
    return true;
}

[[gnu::noinline]] std::uint32_t SourceTracker::admit(const std::byte* frame) {
    if (sources_.size() >= max_sources) {
        if (sources_.size() == max_sources) {
            append({.counts = {.flags = SourceCounts::is_overflow}});
        }
        return max_sources;
    }
    SourceState source;
    for (std::size_t index = 0; index < key_parts_.size(); ++index) {
        source.counts.id[index] = key_parts_[index].field.read(frame);
    }
    if (const std::optional<Sequence>& rule = format_.layout().sequence) {
        const Ticks counter = rule->counter.read(frame);
        source.counts.flags = SourceCounts::has_sequence;
        source.counts.first_sequence = static_cast<std::uint64_t>(counter);
        source.expected = reduced(*rule, counter);
        source.period = rule->restarts_with ? rule->restarts_with->read(frame) : 0;
    }
    append(source);
    return static_cast<std::uint32_t>(sources_.size() - 1);
}

void SourceTracker::append(const SourceState& source) {
    std::uint64_t key = 0;
    for (std::size_t index = 0; index < key_parts_.size(); ++index) {
        key += source.counts.id[index] * key_parts_[index].weight;
    }
    if ((source.counts.flags & SourceCounts::is_overflow) == 0) {
        std::size_t slot = home_of(key);
        while (table_[slot] != vacant) {
            slot = (slot + 1) % table_size;
        }
        table_[slot] = static_cast<std::uint16_t>(sources_.size());
    }
    keys_.push_back(key);
    sources_.push_back(source);
    is_changed_.push_back(0);
}

[[gnu::always_inline]] inline void SourceTracker::touch(std::uint32_t position) {
    if (is_changed_[position] == 0) {
        is_changed_[position] = 1;
        changed_.push_back(position);
    }
}

[[gnu::always_inline]] inline void SourceTracker::follow(std::uint32_t position, const std::byte* frame,
                                                         std::uint64_t number) {
    const Sequence& rule = *format_.layout().sequence;
    SourceState& source = sources_[position];
    const Ticks counter = rule.counter.read(frame);
    source.counts.last_sequence = static_cast<std::uint64_t>(counter);
    if (rule.restarts_with) {
        const std::uint64_t period = rule.restarts_with->read(frame);
        if (period != source.period && !open_period(rule, source, period)) {
            return;
        }
    }
    const std::uint64_t value = reduced(rule, counter);
    const std::uint64_t expected = source.expected;
    if (value == expected && source.awaited == 0) [[likely]] {
        source.expected = successor(rule, value);
        source.marked += source.marked < rule.window ? 1 : 0;
    } else if (const std::uint64_t lost = judge(rule, source, value); lost != 0 && gaps_.size() < max_gaps) {
        gaps_.push_back({.frame = number, .sequence = expected, .count = lost, .source = position});
    }
}

void SourceTracker::count(ByteView frame, std::uint64_t number, WallTime arrival) {
    const std::uint32_t position = find(frame.data());
    SourceCounts& counts = sources_[position].counts;
    ++counts.frames;
    counts.bytes += frame.size();
    counts.last_arrival = arrival;
    if ((counts.flags & SourceCounts::has_sequence) != 0) {
        follow(position, frame.data(), number);
    }
    touch(position);
}

void SourceTracker::count(ByteView data, std::span<const FrameSpan> frames, std::uint64_t number,
                          WallTime arrival) {
    const std::optional<Sequence>& stated = format_.layout().sequence;
    const bool is_plain =
        stated && !stated->counter.coarse && !stated->restarts_with && key_parts_.size() <= 1;
    if (!is_plain) {
        for (const FrameSpan& frame : frames) {
            count(data.subspan(frame.offset, frame.length), number++, arrival);
        }
        return;
    }
    for (; !frames.empty(); frames = frames.subspan(std::min(frames.size(), plain_batch))) {
        count_plain(data, frames.first(std::min(frames.size(), plain_batch)), number, arrival);
        number += plain_batch;
    }
}

// In two passes, so that the look-ups of many frames overlap, and none waits for the stores of the last.
void SourceTracker::count_plain(ByteView data, std::span<const FrameSpan> frames, std::uint64_t number,
                                WallTime arrival) {
    // Copies, which the compiler can keep in registers.
    const Sequence rule = *format_.layout().sequence;
    const std::uint16_t* const table = table_.data();
    const std::uint64_t* const keys = keys_.data();
    SourceState* const sources = sources_.data();

    std::array<std::uint16_t, plain_batch> positions;
    std::array<std::uint64_t, plain_batch> values;
    if (key_parts_.empty()) {
        positions.fill(sources_.empty() ? vacant : 0);
        for (std::size_t at = 0; at < frames.size(); ++at) {
            values[at] = rule.counter.fine.read(data.data() + frames[at].offset);
        }
    } else {
        const KeyPart key_part = key_parts_.front();
        for (std::size_t at = 0; at < frames.size(); ++at) {
            const std::byte* const frame = data.data() + frames[at].offset;
            const std::uint64_t key = key_part.field.read(frame) * key_part.weight;
            const std::uint16_t position = table[home_of(key)];
            positions[at] = position != vacant && keys[position] == key ? position : vacant;
            values[at] = rule.counter.fine.read(frame);
        }
    }
    for (std::size_t at = 0; at < frames.size();) {
        const std::uint16_t position = positions[at];
        if (position == vacant || sources[position].expected != values[at] || sources[position].awaited != 0)
            [[unlikely]] {
            count(data.subspan(frames[at].offset, frames[at].length), number + at, arrival);
            ++at;
            continue;
        }
        const std::size_t first = at;
        std::uint64_t expected = 0;
        ByteCount bytes = 0;
        do {
            expected = successor(rule, values[at]);
            bytes += frames[at].length;
        } while (++at < frames.size() && positions[at] == position && values[at] == expected);
        SourceState& source = sources[position];
        source.counts.frames += at - first;
        source.counts.bytes += bytes;
        source.counts.last_arrival = arrival;
        source.counts.last_sequence = values[at - 1];
        source.expected = expected;
        if (source.marked != rule.window) {
            source.marked =
                static_cast<std::uint16_t>(std::min<std::size_t>(source.marked + at - first, rule.window));
        }
        touch(position);
    }
}

void SourceTracker::ignore(ByteView frame, std::uint64_t number, WallTime arrival) {
    count(frame, number, arrival);
    SourceCounts& counts = sources_[find(frame.data())].counts;
    --counts.frames;
    counts.bytes -= frame.size();
}

void SourceTracker::finish() {
    for (std::uint32_t position = 0; position < sources_.size(); ++position) {
        if (sources_[position].awaited != 0) {
            Window(sources_[position], format_.layout().sequence->window).clear();
            touch(position);
        }
    }
}

void SourceTracker::forget_changes() {
    for (const std::uint32_t position : changed_) {
        is_changed_[position] = 0;
    }
    changed_.clear();
}

void SourceTracker::restore(std::span<const SourceState> sources) {
    for (const SourceState& source : sources) {
        append(source);
    }
}

}  // namespace weir
