#pragma once

#include "format/layout.h"
#include "format/section.h"

namespace weir::format {

/// Reads the parts of a description that name places in a frame: single fields, `sequence` and `time`. Each
/// call adds what it has read to the section's canonical form, and throws UsageError with the place.
class FieldReader {
public:
    /// `layout` has its `header`, and outlives this. `order` is the format's `byte_order`.
    FieldReader(Layout& layout, ByteOrder order) : layout_(layout), order_(order) {}

    /// A field in the header. For a decimal one, the layout gets the tests that it holds digits.
    Field field(Section& section);

    /// These two take the whole description, and set the layout's members. Call them in this order.
    void read_sequence(Section& top);
    void read_time(Section& top);

private:
    /// A field within the first `region` bytes.
    Field field_within(Section& section, std::size_t region);
    Field field_under(Section& parent, std::string_view key, std::size_t region);
    Field decimal_field(Section& section, std::size_t region);
    Compound read_compound(Section& section, const std::optional<Condition>& when);
    std::optional<Condition> read_condition(Section& parent);
    void read_period(Section& parent, Sequence& sequence);
    void read_interval(Section& time);

    Layout& layout_;
    ByteOrder order_;
};

/// Reads the required key `byte_order`.
ByteOrder read_order(Section& section);

/// How many bytes a frame needs to hold this field, or the fields of this `sequence` or `time`.
std::size_t reach_of(const Value& keys);

}  // namespace weir::format
