#include "format/section.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "format/layout.h"

namespace weir::format {
namespace {

Schema field_and(const Schema& more) {
    Schema keys = field_keys_schema();
    keys.insert(keys.end(), more.begin(), more.end());
    return keys;
}

Option map_of(std::string_view name, std::string_view help, Schema keys) {
    return {.name = name, .kind = OptionKind::section, .help = help, .keys = std::move(keys)};
}

/// A field, or two that make one number.
Schema compound_and(const Schema& more) {
    Schema keys = field_and({map_of("coarse", "The field that counts in units of `factor`.", field_and({})),
                             map_of("fine", "The field that is added to it.", field_and({})),
                             {"factor", OptionKind::count, "What `coarse` is multiplied by."}});
    keys.insert(keys.end(), more.begin(), more.end());
    return keys;
}

Schema make_format_keys() {
    using enum OptionKind;
    const Schema extent = field_and({{"unit", size, "The bytes that one count of the field stands for."},
                                     {"add", text, "Bytes to add, which may be negative."}});
    const Option hex{"hex", text, "The bytes as on the wire, with two hex digits each."};
    const Option letters{"text", text, "The bytes as text."};
    Option match =
        map_of("match", "More conditions on a header.",
               field_and({{"equals", count, "The value that the field must have."},
                          {.name = "in", .kind = count, .help = "Or one of these.", .many = true}}));
    match.many = true;
    Option readouts = map_of("readouts", "The readouts whose frames a slice holds.",
                             {{"name", text, "The readout's name."}, {"format", any, "Its format."}});
    readouts.many = true;
    const Option when =
        map_of("when", "Only the frames that pass this test have it. Both may lie past `header`.",
               field_and({{"equals", count, "The value that the field must have."}}));
    const Option interval{
        .name = "interval",
        .kind = any,
        .help = "The ticks from one frame to the next. With it, a board without a counter shows lost frames.",
        .keys = field_and({{"ticks", any, "The interval for each value of this field."}})};
    return {
        {"preset", any, "The preset or named format that supplies every key not given."},
        {.name = "byte_order",
         .kind = choice,
         .help = "For all fields that have none of their own.",
         .choices = {"little", "big"}},
        {"header", size, "The shortest frame. It must cover the magic and all fields."},
        map_of("magic", "Constant bytes.", {{"offset", size, "Where they start."}, letters, hex}),
        match,
        {.name = "length",
         .kind = any,
         .help =
             "Where the frame ends: bytes, a field, `datagram`, `transfer`, `trailer`, `any` or `layout`.",
         .keys = extent},
        map_of("trailer", "The last bytes of a frame.",
               {hex, {"mask", text, "The bits to compare, in hex."}, letters}),
        {"word", size, "Alignment, counted from the start of the stream or the end of its header."},
        {.name = "stride", .kind = any, .help = "The distance between frame starts.", .keys = extent},
        {"max_length", size, "The largest length or stride to believe."},
        {.name = "payload",
         .kind = any,
         .help = "Where the payload starts, if not right after the header.",
         .keys = field_and({{.name = "starts",
                             .kind = size,
                             .help = "One start for each value of the field.",
                             .many = true}})},
        {"source", any, "Fields by name. Frames that agree in them share one counter."},
        map_of("sequence", "The board's frame counter.",
               compound_and({{"step", count, "What it adds from frame to frame."},
                             {"modulus", text, "The value at which it wraps to 0."},
                             map_of("restarts_with", "A field whose change restarts it.",
                                    field_and({{.name = "seconds",
                                                .kind = choice,
                                                .help = "How it counts seconds.",
                                                .choices = {"binary", "bcd"}}})),
                             when})),
        map_of("time", "The board's clock.",
               compound_and({{"rate", rate, "Ticks a second."},
                             {"modulus", text, "The value at which it wraps to 0."},
                             interval,
                             when})),
        {"fields", any, "Other fields by name, which stages can use."},
        {"stream_header", any, "The steps that read the header with which a stream or a file starts."},
        {"state", any, "Values by name that outlive a frame."},
        {"layout", any, "The steps that turn a frame's payload into rows."},
        {"clocks", any, "For each table, the column that holds its rows' time, and its rate."},
        {"stored_tables", any, "Written by the stages that make tables."},
        map_of("image", "Written by the assembler.",
               {{"offset", size, "Where the image starts."},
                {"shape", any, "Its extent along each axis."},
                {"dtype", text, "The type of its elements."},
                {"mask_offset", size, "Where the mask of the parts that arrived starts."},
                {"parts", count, "How many parts make an image."},
                {"sizes_offset", size, "Where the sizes of the parts start."}}),
        map_of("slice", "Written by the slicer.", {readouts}),
    };
}

std::optional<std::size_t> whole_number(std::string_view digits, int base) {
    std::size_t value = 0;
    const char* end = digits.data() + digits.size();
    const auto result = std::from_chars(digits.data(), end, value, base);
    return result.ec == std::errc() && result.ptr == end ? std::optional(value) : std::nullopt;
}

}  // namespace

const Schema& field_keys_schema() {
    using enum OptionKind;
    static const Schema schema = {{"offset", size, "Bytes from the start of the frame."},
                                  {"size", size, "1 to 8 bytes, or 1 to 18 digits."},
                                  {.name = "byte_order",
                                   .kind = choice,
                                   .help = "If it differs from the format's.",
                                   .choices = {"little", "big"}},
                                  {"bits", text, "One bit, or a range such as `4..7`. Bit 0 is the lowest."},
                                  {"decimal", flag, "The number is written in digits of text."}};
    return schema;
}

const Schema& state_keys_schema() {
    using enum OptionKind;
    static const Schema schema = {
        {.name = "by",
         .kind = text,
         .help = "There is one value for each value of these names.",
         .many = true},
        {"initial", text, "The value before the first `set`. Without it, that is unknown."},
        {.name = "after_loss",
         .kind = choice,
         .help = "Whether the value is `stale` after a loss, until it is set again.",
         .choices = {"stale", "good"}}};
    return schema;
}

const Schema& clock_keys_schema() {
    using enum OptionKind;
    static const Schema schema = {
        {"column", text, "The column with each row's time. By default `ticks`."},
        {"rate", rate, "Ticks a second. By default that of the format's `time`."},
        {"modulus", count, "The value at which the column wraps to 0."},
        {.name = "board", .kind = text, .help = "The columns that tell boards apart.", .many = true}};
    return schema;
}

const Schema& step_keys_schema() {
    using enum OptionKind;
    constexpr std::string_view reads_number =
        "Reads a number of this type: a name, a list of names, or names for its bits.";
    static const Schema schema = {
        {"u8", any, reads_number},
        {"u16", any, reads_number},
        {"u32", any, reads_number},
        {"u64", any, reads_number},
        {"decimal", text, "Reads a number in `size` digits of text."},
        {"chars", text, "Reads `size` characters."},
        {"size", text, "How many digits or characters."},
        {"at", text, "Reads at this offset from the start of the frame, and does not move on."},
        {"count", text, "Reads a list of this many numbers, or `to_end`."},
        {"stride", text, "The bytes from one number of a list to the next."},
        {"bits", text, "The bits of each number of a list that count."},
        {"skip", text, "Passes over this many bytes."},
        {"skip_past", text, "Passes over all up to and including this text."},
        {"seek", text, "Goes to this offset from the start of the frame."},
        {"align", text, "Goes on to the next multiple of this many bytes."},
        {"text", text, "This text must come next."},
        {"hex", text, "These bytes must come next."},
        {"expect", text, "This condition must hold."},
        {"let", any, "Names values."},
        {"set", any, "Changes state, or a value that an earlier step has named."},
        {"if", text, "Runs `then` if this condition holds, and otherwise `else`."},
        {"then", any, "The steps for a condition that holds."},
        {"else", any, "The steps for any other case."},
        {"switch", text, "Runs the one of the `cases` that has this value."},
        {"cases", any, "Steps by value, such as `3`, `0x44, 0x45` or `8..15`."},
        {"repeat", any, "Runs `do` this many times, `to_end`, or for `{bytes: N}`."},
        {"while", text, "Runs `do` for as long as this condition holds."},
        {"each", text, "Runs `do` this many times, even if it reads nothing."},
        {"within", text, "Runs `do` on this many bytes, and goes on behind them."},
        {"do", any, "The steps of a loop or of `within`."},
        {"index", text, "A name for the number of the round, from 0."},
        {"row", any, "Adds a row: a list of names, or a map of names to expressions."},
        {"table", text, "The table of the row. By default `hits`."}};
    return schema;
}

const Schema& format_keys_schema() {
    static const Schema schema = make_format_keys();
    return schema;
}

Section::Section(const Value& given, std::string path, const Schema& keys)
    : given_(given), path_(std::move(path)), keys_(keys) {
    std::vector<std::string_view> valid;
    for (const Option& key : keys) {
        valid.push_back(key.name);
    }
    if (!given.is_map()) {
        fail(fmt::format("must be a map, such as {{{}: ..., {}: ...}}", valid.at(0), valid.at(1)));
    }
    for (const Value::Entry& entry : given.entries()) {
        if (std::ranges::find(valid, entry.key) == valid.end()) {
            entry.key_place.fail(
                fmt::format("unknown key '{}' in {}{}", entry.key, name(), suggestion(entry.key, valid)));
        }
    }
}

const Option& Section::option(std::string_view key) const {
    return *std::ranges::find(keys_, key, &Option::name);
}

Section Section::section(std::string_view key) const {
    return item(key, required(key));
}

Section Section::item(std::string_view key, const Value& given) const {
    return {given, path_to(key), option(key).keys};
}

std::string Section::choice(std::string_view key) {
    const std::vector<std::string_view>& choices = option(key).choices;
    std::string word = required(key).as_text();
    if (std::ranges::find(choices, word) == choices.end()) {
        fail(key, fmt::format("cannot be '{}'{}", word, suggestion(word, choices)));
    }
    put(key, word);
    return word;
}

const Value& Section::required(std::string_view key) const {
    if (!has(key)) {
        fail(fmt::format("needs the key '{}'", key));
    }
    return given_[key];
}

std::string_view Section::either(std::string_view one, std::string_view other) const {
    if (has(one) == has(other)) {
        fail(fmt::format("needs either '{}' or '{}'{}", one, other, has(one) ? ", not both" : ""));
    }
    return has(one) ? one : other;
}

std::uint64_t Section::count(std::string_view key, std::uint64_t least, std::uint64_t most) {
    return bounded(key, required(key).as_count(), least, most);
}

ByteCount Section::size(std::string_view key, ByteCount least, ByteCount most) {
    return bounded(key, required(key).as_size(), least, most);
}

std::uint64_t Section::bounded(std::string_view key, std::uint64_t value, std::uint64_t least,
                               std::uint64_t most) {
    if (value < least) {
        fail(key, fmt::format("must be at least {}, not {}", least, value));
    }
    if (value > most) {
        fail(key, fmt::format("must be at most {}, not {}", most, value));
    }
    put(key, value);
    return value;
}

Field::Position Section::position(std::size_t header) {
    const std::size_t offset = size("offset", 0, largest_frame);
    const std::size_t bytes = size("size", 0, UINT64_MAX);
    if (bytes == 0 || bytes > 8) {
        fail("size", fmt::format("must be 1 to 8 bytes, not {}", bytes));
    }
    if (offset + bytes > header) {
        fail(fmt::format("ends at byte {}, outside the header of {} bytes", offset + bytes, header));
    }
    Field::Position position{offset, bytes, 0, 8 * bytes};
    if (has("bits")) {
        read_bits(position);
    }
    return position;
}

void Section::read_bits(Field::Position& position) {
    std::string text = given_["bits"].is_scalar() ? given_["bits"].as_text() : "";
    std::erase(text, ' ');
    const std::size_t dots = text.find("..");
    const auto low = whole_number(text.substr(0, dots), 10);
    const auto high = dots == std::string::npos ? low : whole_number(text.substr(dots + 2), 10);
    if (!low || !high || *low > *high) {
        fail("bits", "must be one bit, or a range with the lowest bit first, such as \"4..7\"");
    }
    if (*high >= position.width) {
        fail("bits", fmt::format("goes up to bit {}, but the last one of this field is {}", *high,
                                 position.width - 1));
    }
    position.low = *low;
    position.width = *high - *low + 1;
    if (position.width != 8 * position.size) {
        put("bits", fmt::format("{}..{}", *low, *high));
    }
}

std::vector<std::byte> Section::hex(std::string_view key) const {
    const std::string text = required(key).as_text();
    std::vector<std::byte> bytes;
    for (std::size_t at = text.find_first_not_of(" _:"); at != std::string::npos;
         at = text.find_first_not_of(" _:", at + 2)) {
        const std::string pair = text.substr(at, 2);
        if (pair == "0x" || pair == "0X") {
            continue;
        }
        const auto value = whole_number(pair, 16);
        if (!value || pair.size() != 2) {
            fail(key, fmt::format("must be two hex digits a byte, such as \"0D0A\", not '{}'", text));
        }
        bytes.push_back(static_cast<std::byte>(*value));
    }
    return bytes;
}

void Section::put_hex(std::string_view key, ByteView bytes) {
    std::string text;
    for (const std::byte byte : bytes) {
        text += fmt::format("{:02X}", std::to_integer<unsigned>(byte));
    }
    put(key, text);
}

void Section::omit_if(bool is_default, std::string_view key) {
    if (is_default) {
        canonical_.erase(key);
    }
}

void Section::fail(std::string_view key, std::string_view complaint) const {
    (has(key) ? given_[key] : given_).fail(fmt::format("the format's '{}' {}", path_to(key), complaint));
}

void Section::fail(std::string_view complaint) const {
    given_.fail(fmt::format("{} {}", name(), complaint));
}

std::string Section::path_to(std::string_view key) const {
    return path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key);
}

std::string Section::name() const {
    return path_.empty() ? "the format" : fmt::format("the format's '{}'", path_);
}

Dtype read_dtype(const Value& given, ByteOrder order) {
    static constexpr std::array<std::string_view, 13> names = {
        "uint8", "uint16",  "uint32",  "uint64",  "int8",      "int16",     "int32",
        "int64", "float16", "float32", "float64", "complex64", "complex128"};
    static constexpr std::array<std::string_view, 13> codes = {"u1", "u2", "u4", "u8", "i1", "i2", "i4",
                                                               "i8", "f2", "f4", "f8", "c8", "c16"};
    const std::string text = given.as_text();
    std::string_view name = text;
    if (name.find_first_of("<>|=") == 0) {
        order = name[0] == '>' ? ByteOrder::big : ByteOrder::little;
        name.remove_prefix(1);
    }
    for (std::size_t index = 0; index < names.size(); ++index) {
        if (name == names.at(index) || name == codes.at(index)) {
            const std::string code(codes.at(index));
            const std::size_t size = std::stoul(code.substr(1));
            const char* mark = order == ByteOrder::big ? ">" : "<";
            return {(size == 1 ? "|" : mark) + code, size};
        }
    }
    given.fail(fmt::format("unknown 'dtype' '{}'{}", text, suggestion(text, names)));
}

ByteCount array_size(const Value& shape, const Dtype& dtype) {
    if (shape.items().empty()) {
        shape.fail("'shape' needs at least one number, as in [512, 1024]");
    }
    ByteCount size = dtype.size;
    for (const Value& item : shape.items()) {
        const std::uint64_t extent = item.as_count();
        if (extent == 0 || extent > largest_frame / size) {
            item.fail("'shape' must make an array of at least one element and at most 1 GiB");
        }
        size *= extent;
    }
    return size;
}

double read_tick_rate(Section& section) {
    const Value& given = section.required("rate");
    const std::string text = given.as_text();
    const bool in_hertz = text.ends_with('z') || text.ends_with('Z');
    const double rate = in_hertz ? given.as_rate().per_second : given.as_number();
    if (!std::isfinite(rate) || rate <= 0) {
        section.fail("rate", "must be more than 0 ticks a second");
    }
    const bool whole = rate == std::floor(rate) && rate < 0x1p63;
    section.put("rate", whole ? Value(static_cast<std::uint64_t>(rate)) : Value(rate));
    return rate;
}

}  // namespace weir::format
