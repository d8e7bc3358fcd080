#include <fmt/core.h>

#include <array>

#include "devices/device_types.h"
#include "devices/per_format.h"

namespace weir {
namespace {

/// Both ends are inside.
struct Range {
    std::uint64_t min;
    std::uint64_t max;
};

/// One entry of `keep`. Its ranges are in rising order and do not overlap.
struct Condition {
    std::string name;
    std::vector<Range> ranges;

    bool allows(std::uint64_t value) const {
        const auto range = std::ranges::lower_bound(ranges, value, {}, &Range::max);
        return range != ranges.end() && range->min <= value;
    }
};

Range read_range(const Value& given, std::string_view name) {
    if (!given.is_map()) {
        return {given.as_count(), given.as_count()};
    }
    static constexpr std::array<std::string_view, 2> keys = {"min", "max"};
    for (const Value::Entry& entry : given.entries()) {
        if (std::ranges::find(keys, entry.key) == keys.end()) {
            entry.key_place.fail(
                fmt::format("unknown key '{}' in 'keep.{}'{}", entry.key, name, suggestion(entry.key, keys)));
        }
    }
    if (given["min"].is_null() && given["max"].is_null()) {
        given.fail(fmt::format("the range of 'keep.{}' needs 'min', 'max' or both", name));
    }
    const Range range{given["min"].is_null() ? 0 : given["min"].as_count(),
                      given["max"].is_null() ? UINT64_MAX : given["max"].as_count()};
    if (range.min > range.max) {
        given.fail(
            fmt::format("'keep.{}' has a 'min' of {}, above its 'max' of {}", name, range.min, range.max));
    }
    return range;
}

Condition read_condition(const Value::Entry& entry) {
    std::vector<Range> ranges;
    for (const Value& item : entry.value.items()) {
        ranges.push_back(read_range(item, entry.key));
    }
    if (ranges.empty()) {
        entry.key_place.fail(fmt::format("'keep.{}' needs a value, a list or {{min, max}}", entry.key));
    }
    std::ranges::sort(ranges, {}, &Range::min);
    Condition condition{entry.key};
    for (const Range& range : ranges) {
        if (condition.ranges.empty() || range.min > condition.ranges.back().max) {
            condition.ranges.push_back(range);
        } else {
            condition.ranges.back().max = std::max(condition.ranges.back().max, range.max);
        }
    }
    return condition;
}

std::vector<Condition> read_conditions(const Value& keep) {
    if (!keep.is_null() && !keep.is_map()) {
        keep.fail("'keep' must be a map of field names to values, such as {source: [0, 2]}");
    }
    std::vector<Condition> conditions;
    for (const Value::Entry& entry : keep.entries()) {
        conditions.push_back(read_condition(entry));
    }
    return conditions;
}

/// The conditions, bound to the fields of one format.
class Selection {
public:
    /// `conditions` must outlive this.
    Selection(std::span<const Condition> conditions, const Format& format) : header_(format.header()) {
        for (const Condition& condition : conditions) {
            if (const Field* field = format.field(condition.name)) {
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
        Field field;
        const Condition* condition;
    };

    /// The least that a frame needs to hold every field. No frame is that long if the format lacks one.
    std::size_t header_;
    std::vector<Test> tests_;
};

class Filter final : public Stage {
public:
    explicit Filter(const Value& options)
        : conditions_(read_conditions(options["keep"])),
          prescale_(options["prescale"].as_count()),
          selections_([this](const Format& format) { return Selection(conditions_, format); }) {}

    void process(const Batch& batch, Verdict& verdict) override {
        const Selection* selection = conditions_.empty() ? nullptr : &selections_.of(batch.stream());
        const std::uint64_t first = (prescale_ - batch.first() % prescale_) % prescale_;
        // The bound keeps the index from wrapping.
        const std::uint64_t step = std::min<std::uint64_t>(prescale_, batch.size());
        for (std::uint64_t index = first; index < batch.size(); index += step) {
            if (selection == nullptr || selection->keeps(batch.frame(static_cast<std::uint32_t>(index)))) {
                verdict.keep(static_cast<std::uint32_t>(index));
            }
        }
    }

private:
    std::vector<Condition> conditions_;
    std::uint64_t prescale_;
    PerFormat<Selection> selections_;
};

void check(const Value& options, std::span<const Upstream> upstream) {
    const std::vector<Condition> conditions = read_conditions(options["keep"]);
    for (std::size_t index = 0; index < conditions.size(); ++index) {
        const Value::Entry& entry = options["keep"].entries()[index];
        bool can_hold = upstream.empty();
        for (const Upstream& readout : upstream) {
            const Field* field = readout.format.field(entry.key);
            if (field == nullptr) {
                const std::vector<std::string_view> names = readout.format.field_names();
                entry.key_place.fail(fmt::format("the format of '{}' has no field '{}'{}", readout.device,
                                                 entry.key,
                                                 names.empty() ? ", nor any other in 'source' or 'fields'"
                                                               : suggestion(entry.key, names)));
            }
            can_hold = can_hold || conditions[index].ranges.front().min <= field->largest();
        }
        if (!can_hold) {
            entry.value.fail(fmt::format("'keep.{}' would keep nothing: the field is too narrow to reach {}",
                                         entry.key, conditions[index].ranges.front().min));
        }
    }
}

}  // namespace

const DeviceType& filter_type() {
    static const DeviceType type{
        .name = "filter",
        .summary = "Forwards some frames, and counts the others as filtered.",
        .schema =
            {
                {.name = "keep",
                 .kind = OptionKind::any,
                 .help = "For each named field, the value, list or {min, max} that a frame must have."},
                {.name = "prescale",
                 .kind = OptionKind::count,
                 .help = "Keeps only frames whose number in their stream is a multiple of this.",
                 .fallback = "1",
                 .least = 1},
            },
        .check = check,
        .make_stage = [](const DeviceContext& context) -> std::unique_ptr<Stage> {
            return std::make_unique<Filter>(context.options);
        },
    };
    return type;
}

}  // namespace weir
