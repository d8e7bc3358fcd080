#include "devices/stages/conditions.h"

#include <fmt/core.h>

#include <array>
#include <limits>

namespace weir::devices {
namespace {

GivenRange read_range(const Value& given, std::string_view name,
                      const std::function<long double(const Value&)>& read_number) {
    if (!given.is_map()) {
        return {read_number(given), read_number(given)};
    }
    static constexpr std::array<std::string_view, 2> keys = {"min", "max"};
    for (const Value::Entry& entry : given.entries()) {
        if (std::ranges::find(keys, entry.key) == keys.end()) {
            entry.key_place.fail(
                fmt::format("unknown key '{}' in '{}'{}", entry.key, name, suggestion(entry.key, keys)));
        }
    }
    if (given["min"].is_null() && given["max"].is_null()) {
        given.fail(fmt::format("the range of '{}' needs 'min', 'max' or both", name));
    }
    constexpr long double endless = std::numeric_limits<long double>::infinity();
    const GivenRange range{given["min"].is_null() ? -endless : read_number(given["min"]),
                           given["max"].is_null() ? endless : read_number(given["max"])};
    if (range.min > range.max) {
        given.fail(fmt::format("'{}' has a 'min' of {}, above its 'max' of {}", name, given["min"].as_text(),
                               given["max"].as_text()));
    }
    return range;
}

}  // namespace

Condition Condition::of(std::string name, std::vector<ValueRange> ranges) {
    std::ranges::sort(ranges, {}, &ValueRange::min);
    Condition condition{std::move(name)};
    for (const ValueRange& range : ranges) {
        if (condition.ranges.empty() || range.min > condition.ranges.back().max) {
            condition.ranges.push_back(range);
        } else {
            condition.ranges.back().max = std::max(condition.ranges.back().max, range.max);
        }
    }
    return condition;
}

const std::vector<Value::Entry>& condition_entries(const Value& options, std::string_view key) {
    const Value& given = options[key];
    if (!given.is_null() && !given.is_map()) {
        given.fail(
            fmt::format("'{}' must be a map of field names to values, such as {{source: [0, 2]}}", key));
    }
    return given.entries();
}

std::vector<GivenRange> read_ranges(const Value::Entry& entry, std::string_view key,
                                    const std::function<long double(const Value&)>& read_number) {
    const std::string name = fmt::format("{}.{}", key, entry.key);
    std::vector<GivenRange> ranges;
    for (const Value& item : entry.value.items()) {
        ranges.push_back(read_range(item, name, read_number));
    }
    if (ranges.empty()) {
        entry.key_place.fail(fmt::format("'{}' needs a value, a list or {{min, max}}", name));
    }
    return ranges;
}

std::vector<Condition> read_conditions(const Value& options, std::string_view key) {
    const auto read_count = [](const Value& given) { return static_cast<long double>(given.as_count()); };
    const auto as_count = [](long double bound) {
        return static_cast<std::uint64_t>(std::clamp<long double>(bound, 0, UINT64_MAX));
    };
    std::vector<Condition> conditions;
    for (const Value::Entry& entry : condition_entries(options, key)) {
        std::vector<ValueRange> ranges;
        for (const GivenRange& range : read_ranges(entry, key, read_count)) {
            ranges.push_back({as_count(range.min), as_count(range.max)});
        }
        conditions.push_back(Condition::of(entry.key, std::move(ranges)));
    }
    return conditions;
}

const format::Field& field_of(const runtime::Upstream& source, const std::string& name, const Place& place) {
    const format::Field* field = source.format.field(name);
    if (field == nullptr) {
        const std::vector<std::string_view> names = source.format.field_names();
        place.fail(
            fmt::format("the format of '{}' has no field '{}'{}", source.device, name,
                        names.empty() ? ", nor any other in 'source' or 'fields'" : suggestion(name, names)));
    }
    return *field;
}

void check_conditions(const Value& options, std::string_view key,
                      std::span<const runtime::Upstream> upstream) {
    const std::vector<Condition> conditions = read_conditions(options, key);
    for (std::size_t index = 0; index < conditions.size(); ++index) {
        const Value::Entry& entry = options[key].entries()[index];
        bool can_hold = upstream.empty();
        for (const runtime::Upstream& readout : upstream) {
            can_hold |= conditions[index].ranges.front().min <=
                        field_of(readout, entry.key, entry.key_place).largest();
        }
        if (!can_hold) {
            entry.value.fail(fmt::format("'{}.{}' would {} nothing: the field is too narrow to reach {}", key,
                                         entry.key, key == "keep" ? key : "match",
                                         conditions[index].ranges.front().min));
        }
    }
}

}  // namespace weir::devices
