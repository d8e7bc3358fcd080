#pragma once

#include <algorithm>
#include <functional>

#include "runtime/device.h"

namespace weir::devices {

/// Both ends are inside.
struct ValueRange {
    std::uint64_t min;
    std::uint64_t max;
};

/// A range as the user wrote it. An end that was left out is infinite. The type holds any 64-bit number
/// exactly.
struct GivenRange {
    long double min;
    long double max;
};

/// The values that one field may have. Its ranges are in rising order and do not overlap.
struct Condition {
    std::string name;
    std::vector<ValueRange> ranges;

    /// Sorts the ranges, and joins those that overlap.
    static Condition of(std::string name, std::vector<ValueRange> ranges);

    bool allows(std::uint64_t value) const {
        const auto range = std::ranges::lower_bound(ranges, value, {}, &ValueRange::max);
        return range != ranges.end() && range->min <= value;
    }
};

// The device's `key` is a map from names to a value, a list or {min, max}. These functions throw UsageError.

const std::vector<Value::Entry>& condition_entries(const Value& options, std::string_view key);
/// Gives at least one range.
std::vector<GivenRange> read_ranges(const Value::Entry& entry, std::string_view key,
                                    const std::function<long double(const Value&)>& read_number);
/// For the fields of frames, which are unsigned.
std::vector<Condition> read_conditions(const Value& options, std::string_view key);

/// The named field of the source's format. Throws UsageError at `place` if there is none.
const format::Field& field_of(const runtime::Upstream& source, const std::string& name, const Place& place);

/// Throws UsageError unless every format has the fields, and one of them can meet each condition.
void check_conditions(const Value& options, std::string_view key,
                      std::span<const runtime::Upstream> upstream);

/// The conditions, bound to the fields of one format.
class Selection {
public:
    /// `conditions` must outlive this.
    Selection(std::span<const Condition> conditions, const format::Format& format)
        : header_(format.header()) {
        for (const Condition& condition : conditions) {
            if (const format::Field* field = format.field(condition.name)) {
                tests_.push_back({*field, &condition});
            } else {
                header_ = SIZE_MAX;
            }
        }
    }

    bool keeps(ByteView frame) const {
        return frame.size() >= header_ && std::ranges::all_of(tests_, [&](const Test& test) {
                   return test.condition->allows(test.field.read(frame.data()));
               });
    }

private:
    struct Test {
        format::Field field;
        const Condition* condition;
    };

    /// The least that a frame needs to hold every field. No frame is that long if the format lacks one.
    std::size_t header_;
    std::vector<Test> tests_;
};

}  // namespace weir::devices
