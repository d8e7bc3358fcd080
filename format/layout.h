#pragma once

#include "format/format.h"

namespace weir::format {

/// The largest `max_length`, and so the bound of every size in a description.
inline constexpr ByteCount largest_frame = gib;

/// Bytes that must be there, in wire order.
struct BytePattern {
    /// Bits outside `mask` are 0.
    std::vector<std::byte> bytes;
    std::vector<std::byte> mask;
    /// The same, 8 bytes at a time.
    std::vector<Probe> probes;
};

/// A `match` test with several values.
struct Choice {
    Field field;
    /// Bit N is set if the value N, below 64, is allowed.
    std::uint64_t small = 0;
    /// The other allowed values, sorted.
    std::vector<std::uint64_t> large;

    bool holds(const std::byte* frame) const {
        const std::uint64_t value = field.read(frame);
        return value < 64 ? (small >> value & 1U) != 0
                          : std::binary_search(large.begin(), large.end(), value);
    }
};

/// A length or a stride: field * unit + add bytes, or just `add`.
struct LengthRule {
    std::optional<Field> field;
    std::uint64_t unit = 1;
    std::int64_t add = 0;

    /// More than `largest_frame` where the true result is negative or would overflow.
    ByteCount of(std::uint64_t value) const {
        return value > UINT32_MAX ? UINT64_MAX : value * unit + static_cast<std::uint64_t>(add);
    }

    ByteCount read(const std::byte* frame) const { return of(field ? field->read(frame) : 0); }
};

/// Where the payload starts. The value of `field`, or 0 without one, is an index into `starts`. If it is out
/// of range, the payload follows the header directly.
struct PayloadRule {
    std::optional<Field> field;
    std::vector<std::size_t> starts;
};

/// The key `when`: it tells the frames that have a counter or a clock from those that lack it.
struct Condition {
    /// A shorter frame lacks it. The test and the fields that depend on it lie within this many bytes.
    std::size_t reach;
    Probe test;

    bool holds(ByteView frame) const { return frame.size() >= reach && test.holds(frame.data()); }
};

/// The key `time.interval`: how many ticks of a steady clock lie between one frame and the next.
struct FrameInterval {
    /// The field that tells the board's mode, if the interval depends on one.
    std::optional<Field> mode;
    /// The ticks for each value of that field. Without a field, the one value is 0.
    std::vector<std::pair<std::uint64_t, double>> ticks;

    /// 0 in a mode that the description does not list.
    double read(const std::byte* frame) const;
};

/// A `time` that only some frames have.
struct OptionalTime {
    Condition when;
    Timestamp time;
};

struct Sequence {
    /// How `restarts_with` counts seconds, if it is known to.
    enum class Seconds { unknown, binary, bcd };

    Compound counter;
    std::uint64_t step = 1;
    /// The modulus less one, since the modulus may be 2^64.
    std::uint64_t top = 0;
    std::optional<Field> restarts_with;
    Seconds seconds = Seconds::unknown;
    /// Whether the counter has so few values that a loss could lead to any of them.
    bool narrow = false;
    /// For a narrow counter: how many values before the expected one count as behind it, not ahead.
    std::uint16_t window = 0;
    /// Whether the board has no counter, so that frames are numbered by Layout::interval. `counter` is then
    /// the clock.
    bool follows_clock = false;
    std::optional<Condition> when;

    /// Whether `counter` may be read from any frame's header, and is the board's own.
    bool is_in_every_frame() const { return !when && !follows_clock; }
    /// Whether this frame, which has at least the header, has a counter of the board's own.
    bool is_in(ByteView frame) const { return when ? when->holds(frame) : !follows_clock; }
};

/// A description, checked and made ready for the data path.
struct Layout {
    Value description;
    std::size_t header = 0;
    std::size_t word = 1;
    /// The header rounded up to whole words, and at least one word.
    std::size_t shortest = 1;
    ByteCount max_length = 16 * mib;
    ByteCount longest = 0;

    std::size_t magic_offset = 0;
    std::vector<std::byte> magic;
    /// The magic, and the `match` tests with one value.
    std::vector<Probe> probes;
    std::vector<Choice> choices;

    Format::Length length_kind = Format::Length::any;
    /// For Length::fixed and Length::field.
    LengthRule length;
    std::optional<LengthRule> stride;
    /// Empty for none.
    BytePattern trailer;
    /// The index of the trailer byte to search for, if any byte is fully covered by the mask.
    std::optional<std::size_t> trailer_anchor;

    PayloadRule payload;

    std::vector<std::string> source_names;
    /// The `source` fields come first.
    std::vector<NamedField> fields;
    std::optional<Sequence> sequence;
    /// At most one of these two is set.
    std::optional<Timestamp> time;
    std::optional<OptionalTime> optional_time;
    std::optional<FrameInterval> interval;

    std::shared_ptr<const Program> program;
    std::shared_ptr<const TableSet> stored_tables;
};

/// (to - from) modulo `modulus`, between minus and plus half of it.
inline std::int64_t short_way(std::uint64_t from, std::uint64_t to, Ticks modulus) {
    if (modulus > UINT64_MAX) {
        return static_cast<std::int64_t>(to - from);
    }
    const auto wrap = static_cast<std::uint64_t>(modulus);
    from = from < wrap ? from : from % wrap;
    to = to < wrap ? to : to % wrap;
    const std::uint64_t ahead = to >= from ? to - from : to - from + wrap;
    return static_cast<std::int64_t>(ahead <= wrap / 2 ? ahead : ahead - wrap);
}

/// Checks and compiles a description, which is a map that may name a preset. Throws UsageError.
Layout compile_layout(const Value& description);

}  // namespace weir::format
