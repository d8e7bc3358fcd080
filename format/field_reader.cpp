#include "format/field_reader.h"

#include <fmt/core.h>

#include <cmath>

namespace weir::format {
namespace {

constexpr Ticks largest_modulus = Ticks{1} << 64U;
constexpr std::string_view largest_modulus_text = "18446744073709551616";
constexpr std::uint64_t narrow_values = 4096;
constexpr std::size_t most_digits = 18;

/// Where a counter with `range` values wraps.
Ticks read_modulus(Section& section, Ticks range) {
    if (!section.has("modulus")) {
        return range;
    }
    const Value& given = section["modulus"];
    std::string text = given.as_text();
    std::erase(text, '_');
    // 2^64 is a valid modulus, and the one number in a description that as_count() cannot hold.
    const bool is_largest = text == largest_modulus_text || text == "0x10000000000000000" ||
                            (given.kind() == Value::Kind::number && given.as_number() == 0x1p64);
    if (is_largest) {
        section.put("modulus", std::string(largest_modulus_text));
    }
    const Ticks modulus = is_largest ? largest_modulus : section.count("modulus", 2, UINT64_MAX);
    if (modulus > range) {
        section.fail("modulus",
                     fmt::format("is more than the counter's {} values", static_cast<std::uint64_t>(range)));
    }
    section.omit_if(modulus == range, "modulus");
    return modulus;
}

double read_ticks(const Value& given) {
    const double ticks = given.as_number();
    if (!std::isfinite(ticks) || ticks < 2) {
        given.fail(
            "the format's 'time.interval' must be at least 2 ticks, or the clock cannot show a lost frame");
    }
    return ticks;
}

}  // namespace

ByteOrder read_order(Section& section) {
    return section.choice("byte_order") == "big" ? ByteOrder::big : ByteOrder::little;
}

std::size_t reach_of(const Value& keys) {
    std::size_t reach = 0;
    if (keys.has("offset") && keys.has("size")) {
        reach = std::min(keys["offset"].as_size(), largest_frame) +
                std::min(keys["size"].as_size(), largest_frame);
    }
    for (const char* key : {"coarse", "fine", "restarts_with", "when"}) {
        reach = std::max(reach, keys[key].is_map() ? reach_of(keys[key]) : 0);
    }
    return reach;
}

Field FieldReader::field(Section& section) {
    const Field found = field_within(section, layout_.header);
    if (found.is_decimal()) {
        constexpr std::uint64_t digits = std::uint64_t{0x3ff} << unsigned{'0'};
        constexpr std::uint64_t space = std::uint64_t{1} << unsigned{' '};
        const std::size_t end = reach_of(section.canonical());
        for (std::size_t at = section["offset"].as_size(); at != end; ++at) {
            layout_.choices.push_back(
                {Field({at, 1, 0, 8}, order_, layout_.header), digits | (at + 1 == end ? 0 : space)});
        }
    }
    return found;
}

Field FieldReader::field_within(Section& section, std::size_t region) {
    if (section.has("decimal") && section["decimal"].as_flag()) {
        return decimal_field(section, region);
    }
    const Field::Position position = section.position(region);
    const ByteOrder order = section.has("byte_order") ? read_order(section) : order_;
    section.omit_if(order == order_, "byte_order");
    return {position, order, region};
}

Field FieldReader::decimal_field(Section& section, std::size_t region) {
    for (const char* key : {"bits", "byte_order"}) {
        if (section.has(key)) {
            section.fail(key, "does not go with 'decimal'");
        }
    }
    const std::size_t offset = section.size("offset", 0, largest_frame);
    const std::size_t digits = section.size("size", 1, most_digits);
    if (offset + digits > region) {
        section.fail(fmt::format("ends at byte {}, outside the header of {} bytes", offset + digits, region));
    }
    section.put("decimal", true);
    return Field::decimal(offset, digits);
}

/// A `region` of 0 stands for the header of every frame.
Field FieldReader::field_under(Section& parent, std::string_view key, std::size_t region) {
    Section section = parent.section(key);
    const Field found = region == 0 ? field(section) : field_within(section, region);
    parent.put(key, section.canonical());
    return found;
}

Compound FieldReader::read_compound(Section& section, const std::optional<Condition>& when) {
    if (!section.has("coarse") && !section.has("fine") && !section.has("factor")) {
        return {.fine = when ? field_within(section, when->reach) : field(section)};
    }
    for (const Option& key : field_keys_schema()) {
        if (section.has(key.name)) {
            section.fail(key.name, "does not go with 'coarse', 'fine' and 'factor'");
        }
    }
    const Field coarse = field_under(section, "coarse", when ? when->reach : 0);
    const Field fine = field_under(section, "fine", when ? when->reach : 0);
    return {coarse, section.count("factor", 1, UINT64_MAX), fine};
}

std::optional<Condition> FieldReader::read_condition(Section& parent) {
    if (!parent.has("when")) {
        return std::nullopt;
    }
    Section section = parent.section("when");
    const std::size_t reach = std::max(layout_.header, reach_of(parent.given()));
    if (reach > layout_.longest) {
        parent.fail(fmt::format("ends at byte {}, but no frame is longer than {}", reach, layout_.longest));
    }
    const Field flag = field_within(section, reach);
    if (flag.is_decimal()) {
        section.fail("decimal", "is not possible here; compare the bytes as a number");
    }
    const Probe test = flag.equals(section.count("equals", 0, flag.largest()));
    parent.put("when", section.canonical());
    return Condition{reach, test};
}

void FieldReader::read_period(Section& parent, Sequence& sequence) {
    Section section = parent.section("restarts_with");
    sequence.restarts_with = sequence.when ? field_within(section, sequence.when->reach) : field(section);
    if (section.has("seconds")) {
        sequence.seconds =
            section.choice("seconds") == "bcd" ? Sequence::Seconds::bcd : Sequence::Seconds::binary;
    }
    parent.put("restarts_with", section.canonical());
}

void FieldReader::read_sequence(Section& top) {
    if (!top.has("sequence")) {
        return;
    }
    Section section = top.section("sequence");
    const std::optional<Condition> when = read_condition(section);
    Sequence sequence{.counter = read_compound(section, when), .when = when};
    const Ticks modulus = read_modulus(section, std::min(sequence.counter.range(), largest_modulus));
    sequence.top = static_cast<std::uint64_t>(modulus - 1);
    sequence.step = section.has("step") ? section.count("step", 1, sequence.top) : 1;
    section.omit_if(sequence.step == 1, "step");
    const Ticks values = modulus / sequence.step;
    sequence.narrow = values <= narrow_values;
    sequence.window = static_cast<std::uint16_t>(std::min<Ticks>(values, narrow_values) / 4);
    if (section.has("restarts_with")) {
        read_period(section, sequence);
    }
    layout_.sequence = sequence;
    top.put("sequence", section.canonical());
}

void FieldReader::read_interval(Section& time) {
    FrameInterval& interval = layout_.interval.emplace();
    if (!time["interval"].is_map()) {
        interval.ticks = {{0, read_ticks(time["interval"])}};
        time.put("interval", interval.ticks.front().second);
        return;
    }
    Section section = time.section("interval");
    interval.mode = field(section);
    const Value& modes = section.required("ticks");
    if (!modes.is_map() || modes.entries().empty()) {
        section.fail("ticks", "must be a map from the field's values to ticks, such as {0: 1000, 1: 500}");
    }
    Value canonical = Value::map();
    for (const auto& [key, place, given] : modes.entries()) {
        Value number(key);
        number.set_place(place);
        const std::uint64_t mode = number.as_count();
        if (mode > interval.mode->largest() || canonical.has(std::to_string(mode))) {
            place.fail(
                fmt::format("the mode {} comes twice in 'time.interval', or does not fit its field", key));
        }
        interval.ticks.emplace_back(mode, read_ticks(given));
        canonical.set(std::to_string(mode), interval.ticks.back().second);
    }
    section.put("ticks", canonical);
    time.put("interval", section.canonical());
}

void FieldReader::read_time(Section& top) {
    if (!top.has("time")) {
        return;
    }
    Section section = top.section("time");
    const std::optional<Condition> when = read_condition(section);
    const Compound ticks = read_compound(section, when);
    const Timestamp time{ticks, read_tick_rate(section), read_modulus(section, ticks.range())};
    if (section.has("interval")) {
        if (when) {
            section.fail("interval", "needs a clock in every frame, so it does not go with 'when'");
        }
        read_interval(section);
    }
    top.put("time", section.canonical());
    if (when) {
        layout_.optional_time = OptionalTime{*when, time};
        return;
    }
    layout_.time = time;

    std::optional<Sequence>& sequence = layout_.sequence;
    if (layout_.interval && !sequence) {
        sequence =
            Sequence{.counter = ticks, .top = UINT64_MAX, .window = narrow_values / 4, .follows_clock = true};
    }
    // A counter that restarts with the seconds of the clock needs no key to say so.
    if (sequence && sequence->seconds == Sequence::Seconds::unknown &&
        sequence->restarts_with == ticks.coarse.value_or(ticks.fine) &&
        time.rate == static_cast<double>(ticks.coarse ? ticks.factor : 1)) {
        sequence->seconds = Sequence::Seconds::binary;
    }
}

}  // namespace weir::format
