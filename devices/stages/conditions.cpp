#include "devices/stages/conditions.h"

#include <fmt/core.h>

#include <array>

namespace weir::devices {
namespace {

ValueRange read_range(const Value& given, std::string_view name) {
    if (!given.is_map()) {
        return {given.as_count(), given.as_count()};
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
    const ValueRange range{given["min"].is_null() ? 0 : given["min"].as_count(),
                           given["max"].is_null() ? UINT64_MAX : given["max"].as_count()};
    if (range.min > range.max) {
        given.fail(fmt::format("'{}' has a 'min' of {}, above its 'max' of {}", name, range.min, range.max));
    }
    return range;
}

Condition read_condition(const Value::Entry& entry, std::string_view key) {
    const std::string name = fmt::format("{}.{}", key, entry.key);
    std::vector<ValueRange> ranges;
    for (const Value& item : entry.value.items()) {
        ranges.push_back(read_range(item, name));
    }
    if (ranges.empty()) {
        entry.key_place.fail(fmt::format("'{}' needs a value, a list or {{min, max}}", name));
    }
    std::ranges::sort(ranges, {}, &ValueRange::min);
    Condition condition{entry.key};
    for (const ValueRange& range : ranges) {
        if (condition.ranges.empty() || range.min > condition.ranges.back().max) {
            condition.ranges.push_back(range);
        } else {
            condition.ranges.back().max = std::max(condition.ranges.back().max, range.max);
        }
    }
    return condition;
}

}  // namespace

std::vector<Condition> read_conditions(const Value& options, std::string_view key) {
    const Value& given = options[key];
    if (!given.is_null() && !given.is_map()) {
        given.fail(
            fmt::format("'{}' must be a map of field names to values, such as {{source: [0, 2]}}", key));
    }
    std::vector<Condition> conditions;
    for (const Value::Entry& entry : given.entries()) {
        conditions.push_back(read_condition(entry, key));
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
