#pragma once

#include "format/decode/arithmetic.h"

// Reads the YAML of single steps. Everything here throws UsageError with the place.

namespace weir::format::decoding {

/// A map with one key that says what to do, and perhaps options.
struct Step {
    const Value& given;
    /// That key, such as "repeat" or "u16", and its value.
    std::string_view kind;
    const Value& value;
    /// Set if the step reads numbers.
    std::optional<Element> element;

    const Value& operator[](std::string_view option) const { return given[option]; }
    /// For messages, which outlive the place: "the step 'u16: samples'".
    std::string text() const;
};

/// Checks that the step has all the keys that it needs, and no others.
Step read_step(const Value& given, bool is_big_endian);

struct BitField {
    Element element;
    /// "gray", "bcd" or empty.
    std::string coding;
};

/// Reads "7", "4..7" or "0..11 signed" as a part of `whole`.
BitField read_bit_field(const Value& given, Element whole);

struct ReadName {
    std::string name;
    Place place;
    BitField bits;
};

/// The names that a step with an `element` defines. There is at least one.
std::vector<ReadName> read_names(const Step& step);

/// The bytes of a `text`, a `hex` or a `skip_past` step.
std::string read_bytes(const Step& step);

bool is_to_end(const Value& given);
/// The size in `repeat: {bytes: SIZE}`.
const Value& read_repeat_bytes(const Step& step);

struct Case {
    std::vector<Range> values;
    const Value* steps;
};

/// The cases of a `switch` on `subject`. Their values differ, and lie inside its range.
std::vector<Case> read_cases(const Step& step, const Operand& subject);

/// Checks a name for a value, a column or a table.
std::string checked_name(const std::string& text, const Place& place);

}  // namespace weir::format::decoding
