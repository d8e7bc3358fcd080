#include "format/decode/syntax.h"

#include "core/text.h"
#include "format/decode/expression.h"
#include "format/section.h"

namespace weir::format::decoding {
namespace {

constexpr std::size_t longest_name = 64;
constexpr std::size_t longest_bytes = 256;
constexpr unsigned widest_packed = 32;

struct StepKind {
    std::string_view name;
    std::vector<std::string_view> required;
    std::vector<std::string_view> optional;

    bool has_option(std::string_view key) const {
        return std::ranges::count(required, key) + std::ranges::count(optional, key) != 0;
    }
};

const StepKind number_step{"u32", {}, {"at", "count", "stride", "bits"}};
const std::vector<StepKind> step_kinds = {
    {"decimal", {"size"}, {"at"}},
    {"chars", {"size"}, {"at"}},
    {"text"},
    {"hex"},
    {"expect"},
    {"skip"},
    {"skip_past"},
    {"seek"},
    {"align"},
    {"let"},
    {"set"},
    {"if", {"then"}, {"else"}},
    {"switch", {"cases"}, {"else"}},
    {"within", {"do"}},
    {"repeat", {"do"}, {"index"}},
    {"while", {"do"}, {"index"}},
    {"each", {"do"}, {"index"}},
    {"row", {}, {"table"}},
};

/// Reads a key such as "u16", "i24be" or "f32".
std::optional<Element> element_named(const Value::Entry& entry, bool is_big_endian) {
    std::string_view name = entry.key;
    if (name.ends_with("le") || name.ends_with("be")) {
        is_big_endian = name.ends_with("be");
        name.remove_suffix(2);
    }
    const auto size = name.find_first_of("uif") == 0 ? parse_integer(name.substr(1)) : std::nullopt;
    if (!size) {
        return std::nullopt;
    }
    const bool is_float = name[0] == 'f';
    if (is_float ? *size != 32 && *size != 64 : *size < 1 || *size > (*size % 8 == 0 ? 64 : widest_packed)) {
        entry.key_place.fail(
            fmt::format("there is no type '{}'; floats have 32 or 64 bits, whole numbers 1 to 8 "
                        "bytes, and those of a packed list 1 to 32 bits",
                        entry.key));
    }
    const auto bits = static_cast<unsigned>(*size);
    return Element{bits, 0, bits, name[0] == 'i', is_float, is_big_endian && bits != 8};
}

/// Reads "7" or "4..7".
std::optional<Range> parse_range(std::string_view text) {
    const std::size_t dots = text.find("..");
    const auto least = parse_integer(trimmed(text.substr(0, dots)));
    const auto most = dots == std::string_view::npos ? least : parse_integer(trimmed(text.substr(dots + 2)));
    return least && most ? std::optional(Range{*least, *most}) : std::nullopt;
}

Range read_case_value(std::string_view text, const Operand& subject) {
    std::optional<Range> range = parse_range(text);
    if (!range) {
        // Anything else is the text that a `chars` step has read.
        const bool is_quoted = text.size() > 2 && text.starts_with('\'') && text.ends_with('\'');
        const Wide characters = characters_as_number(is_quoted ? text.substr(1, text.size() - 2) : text);
        if (subject.field_bits != 8 * (text.size() - (is_quoted ? 2 : 0))) {
            throw Mistake(
                "a case is a number, a range such as 4..7, or text of the size that `chars` has read");
        }
        range = {characters, characters};
    }
    if (range->least > range->most) {
        throw Mistake("write the lowest value first");
    }
    const Range possible =
        subject.field_bits != 0 ? subject.range : Range::of_bits(64, subject.range.is_signed());
    // The range of an expression may still grow to take in negative numbers.
    if (!possible.contains(*range) && (subject.field_bits != 0 || !range->is_signed())) {
        throw Mistake(fmt::format("the value is always from {} to {}", possible.least, possible.most));
    }
    return *range;
}

}  // namespace

std::string Step::text() const {
    const bool has_names = value.is_map() && !value.entries().empty();
    return "the step " +
           in_quotes(fmt::format("{}: {}", kind,
                                 value.is_scalar() ? value.as_text()
                                 : has_names       ? fmt::format("{{{}: ...}}", value.entries()[0].key)
                                                   : "..."));
}

Step read_step(const Value& given, bool is_big_endian) {
    if (!given.is_map() || given.entries().empty()) {
        given.fail(fmt::format("a step is a map, such as `- u16: adc`, not {}", given.describe()));
    }
    const Value::Entry* main = nullptr;
    const StepKind* kind = nullptr;
    std::optional<Element> element;
    for (const Value::Entry& entry : given.entries()) {
        const auto named = std::ranges::find(step_kinds, entry.key, &StepKind::name);
        const std::optional<Element> number = element_named(entry, is_big_endian);
        if (!number && named == step_kinds.end()) {
            continue;
        }
        if (main != nullptr) {
            entry.key_place.fail(fmt::format("'{}' is a step of its own, so start it with '- '", entry.key));
        }
        main = &entry;
        kind = number ? &number_step : &*named;
        element = number;
    }
    if (main == nullptr) {
        std::vector<std::string_view> names = {"u8", "u16", "u32", "u64", "i16", "i32", "f32", "f64"};
        std::ranges::transform(step_kinds, std::back_inserter(names), &StepKind::name);
        const Value::Entry& first = given.entries()[0];
        if (number_step.has_option(first.key) ||
            std::ranges::any_of(step_kinds, [&](const StepKind& one) { return one.has_option(first.key); })) {
            first.key_place.fail(fmt::format(
                "'{}' is no step, but a key of one, so write it below that step without '- '", first.key));
        }
        first.key_place.fail(fmt::format("unknown step '{}'{}", first.key, suggestion(first.key, names)));
    }
    std::vector<std::string_view> options = kind->required;
    options.insert(options.end(), kind->optional.begin(), kind->optional.end());
    for (const Value::Entry& entry : given.entries()) {
        if (&entry != main && !kind->has_option(entry.key)) {
            entry.key_place.fail(fmt::format("the step `{}` has no key '{}'{}", main->key, entry.key,
                                             options.empty() ? "" : suggestion(entry.key, options)));
        }
    }
    for (const std::string_view key : kind->required) {
        if (!given.has(key)) {
            main->key_place.fail(
                fmt::format("the step `{}` needs the key '{}', right below it", main->key, key));
        }
    }
    if (main->value.is_null()) {
        main->key_place.fail(fmt::format("the step `{}` needs a value", main->key));
    }
    return {given, main->key, main->value, element};
}

BitField read_bit_field(const Value& given, Element whole) {
    const std::string text = given.is_scalar() ? given.as_text() : "";
    const std::size_t space = text.rfind(' ');
    std::string coding = space == std::string::npos ? "" : text.substr(space + 1);
    if (coding != "signed" && coding != "gray" && coding != "bcd") {
        coding.clear();
    }
    const std::optional<Range> bits = parse_range(text.substr(0, text.size() - coding.size()));
    if (!bits || bits->least < 0 || bits->least > bits->most) {
        given.fail(
            fmt::format("expected one bit, or a range with the lowest bit first such as 4..7, and perhaps "
                        "the word signed, gray or bcd; not {}",
                        given.describe()));
    }
    if (whole.is_float) {
        given.fail("a float has no bit fields");
    }
    if (bits->most >= whole.size) {
        given.fail(fmt::format("there is no bit {}: the last one is {}", bits->most, whole.size - 1));
    }
    whole.low = static_cast<unsigned>(bits->least);
    whole.width = static_cast<unsigned>(bits->most - bits->least + 1);
    whole.is_signed = coding == "signed" || (coding.empty() && whole.is_signed);
    return {whole, coding == "signed" ? "" : coding};
}

std::vector<ReadName> read_names(const Step& step) {
    const bool is_list = step.given.has("count");
    if (!is_list && step.element->is_packed()) {
        step.value.fail(
            fmt::format("`{}` is not whole bytes, so it needs a `count`; to split a word, write "
                        "`u16: {{a: 0..11, b: 12..15}}`",
                        step.kind));
    }
    for (const char* key : {"stride", "bits"}) {
        if (step.given.has(key) && !is_list) {
            step[key].fail(fmt::format("'{}' is for a list, and needs a `count`", key));
        }
    }
    if (step.given.has("stride") && step.element->is_packed()) {
        step["stride"].fail("a packed list has no 'stride'");
    }
    if ((is_list && !step.value.is_scalar()) || (step.given.has("at") && step.value.is_list())) {
        step.value.fail(fmt::format("with '{}', give one name", is_list ? "count" : "at"));
    }
    std::vector<ReadName> names;
    if (step.value.is_map()) {
        for (const auto& [name, place, bits] : step.value.entries()) {
            names.push_back({name, place, read_bit_field(bits, *step.element)});
        }
    } else {
        for (const Value& name : step.value.items()) {
            names.push_back({name.as_text(), name.place(), {*step.element}});
        }
    }
    if (names.empty()) {
        step.value.fail("give at least one name");
    }
    if (step.given.has("bits")) {
        names[0].bits = read_bit_field(step["bits"], *step.element);
        if (!names[0].bits.coding.empty()) {
            step["bits"].fail("the numbers of a list cannot be in Gray code or BCD");
        }
    }
    return names;
}

std::string read_bytes(const Step& step) {
    std::string bytes = step.value.as_text();
    if (step.kind == "hex") {
        static const Schema keys = {{"hex"}};
        bytes = bytes_text(Section(step.given, "", keys).hex("hex"));
    }
    if (bytes.empty() || bytes.size() > longest_bytes) {
        step.value.fail(fmt::format("`{}` takes 1 to {} bytes", step.kind, longest_bytes));
    }
    return bytes;
}

bool is_to_end(const Value& given) {
    return given.is_scalar() && given.as_text() == "to_end";
}

const Value& read_repeat_bytes(const Step& step) {
    if (step.value.entries().size() != 1 || !step.value.has("bytes")) {
        step.value.fail("`repeat` takes a count, to_end, or {bytes: SIZE}");
    }
    return step.value["bytes"];
}

std::vector<Case> read_cases(const Step& step, const Operand& subject) {
    if (subject.is_list() || subject.is_float()) {
        step.value.fail("`switch` needs a whole number");
    }
    if (!step["cases"].is_map()) {
        step["cases"].fail("'cases' is a map from values to their steps");
    }
    std::vector<Case> cases;
    std::vector<Range> taken;
    for (const auto& [key, place, steps] : step["cases"].entries()) {
        if (key == "else" || key == "default") {
            place.fail("write `else` beside `cases`, not inside it");
        }
        Case& option = cases.emplace_back(Case{{}, &steps});
        try {
            for (const std::string_view text : split(key, ',')) {
                const Range range = read_case_value(text, subject);
                if (taken.size() >= 1024 || std::ranges::any_of(taken, [&](const Range& other) {
                        return other.least <= range.most && range.least <= other.most;
                    })) {
                    throw Mistake(taken.size() >= 1024 ? "a switch has at most 1,024 values and ranges"
                                                       : "an earlier case has this value too");
                }
                taken.push_back(range);
                if (range.most >= subject.range.least && range.least <= subject.range.most) {
                    option.values.push_back({std::max(range.least, subject.range.least),
                                             std::min(range.most, subject.range.most)});
                }
            }
        } catch (const Mistake& mistake) {
            place.fail(fmt::format("case '{}': {}", key, mistake.what()));
        }
    }
    return cases;
}

std::string checked_name(const std::string& text, const Place& place) {
    if (text.find(',') != std::string::npos) {
        place.fail(fmt::format("'{}' cannot be a name: write several names in brackets, as in [a, b]", text));
    }
    if (!is_name(text) || text.size() > longest_name) {
        place.fail(
            fmt::format("'{}' cannot be a name: use up to {} letters, digits and _, with no digit first. A "
                        "column that is worked out needs a name too, as in {{sum: a + b}}",
                        text, longest_name));
    }
    return text;
}

}  // namespace weir::format::decoding
