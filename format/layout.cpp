#include "format/layout.h"

#include <fmt/core.h>

#include <array>
#include <cctype>
#include <cmath>

#include "core/error.h"
#include "core/options/options.h"
#include "core/source_counts.h"
#include "format/decode/program.h"
#include "format/field_reader.h"
#include "format/presets.h"
#include "format/section.h"

namespace weir::format {
namespace {

using Length = Format::Length;

/// Reads `hex` or `text`, and `mask`. The probes test the bytes at `offset` in a region of `region` bytes, or
/// in one that ends with the pattern if that is longer.
BytePattern read_pattern(Section& section, std::size_t offset, std::size_t region) {
    BytePattern pattern;
    const std::string_view key = section.either("hex", "text");
    if (key == "hex") {
        pattern.bytes = section.hex(key);
    } else {
        const std::string text = section[key].as_text();
        pattern.bytes.assign(text_bytes(text).begin(), text_bytes(text).end());
    }
    const std::size_t size = pattern.bytes.size();
    if (size == 0) {
        section.fail(key, "is empty");
    }
    const std::vector<std::byte> every_bit(size, std::byte{0xff});
    pattern.mask = section.has("mask") ? section.hex("mask") : every_bit;
    if (pattern.mask.size() != size) {
        section.fail("mask", fmt::format("must have as many bytes as '{}', which has {}", key, size));
    }
    for (std::size_t at = 0; at < size; ++at) {
        pattern.bytes[at] &= pattern.mask[at];
        if (at % 8 == 0) {
            pattern.probes.push_back({Word(offset + at, std::max(region, offset + size)), 0, 0});
        }
        Probe& probe = pattern.probes.back();
        const std::size_t shift = 8 * (offset + at - probe.word.offset());
        probe.mask |= std::to_integer<std::uint64_t>(pattern.mask[at]) << shift;
        probe.value |= std::to_integer<std::uint64_t>(pattern.bytes[at]) << shift;
    }
    section.put_hex("hex", pattern.bytes);
    if (pattern.mask != every_bit) {
        section.put_hex("mask", pattern.mask);
    }
    return pattern;
}

std::int64_t read_add(Section& section) {
    const Value& given = section["add"];
    if (!given.as_text().starts_with('-')) {
        return static_cast<std::int64_t>(section.size("add", 0, largest_frame));
    }
    const double add = given.as_number();
    if (add != std::floor(add) || add < -static_cast<double>(largest_frame)) {
        section.fail("add", "must be a whole number of bytes, and no more than 1 GiB either way");
    }
    section.put("add", add);
    return static_cast<std::int64_t>(add);
}

// The keys `image` and `slice` say what a stage has put inside a frame.

void read_image(Section& description, ByteOrder order, ByteCount longest) {
    Section image = description.section("image");
    const ByteCount offset = image.size("offset", 0, longest);
    const Dtype dtype = read_dtype(image.required("dtype"), order);
    if (image.has("shape")) {
        if (offset + array_size(image["shape"], dtype) > longest) {
            image.fail("shape", fmt::format("does not fit a frame of at most {} bytes", longest));
        }
        Value shape;
        for (const Value& extent : image["shape"].items()) {
            shape.push(extent.as_count());
        }
        image.put("shape", shape);
    }
    image.put("dtype", dtype.text);
    const ByteCount mask_offset = image.size("mask_offset", 0, offset);
    const std::uint64_t parts = image.count("parts", 1, 8 * (offset - mask_offset));
    if (image.has("sizes_offset") && image.size("sizes_offset", 0, offset) + 4 * parts > offset) {
        image.fail("sizes_offset", "leaves no room for 4 bytes a part before 'offset'");
    }
    description.put("image", image.canonical());
}

void read_slice(Section& description) {
    const Value& given = description["slice"];
    if (!given.is_map()) {
        description.fail("slice", "must be a map, such as {readouts: [{name: board, format: sim}]}");
    }
    Section slice = description.section("slice");
    Value readouts = Value::list();
    for (const Value& item : slice.required("readouts").items()) {
        Section readout = slice.item("readouts", item);
        readout.put("name", readout.required("name").as_text());
        readout.put("format", Format::parse(readout.required("format")).description());
        readouts.push(readout.canonical());
    }
    slice.put("readouts", readouts);
    description.put("slice", slice.canonical());
}

/// Reads the keys of one description, in the order of its canonical form.
class Compiler {
public:
    explicit Compiler(const Value& description)
        : description_(description), top_(description, "", format_keys_schema()) {}

    Layout compile() && {
        read_basics();
        read_magic();
        read_match();
        read_length();
        read_trailer();
        read_stride();
        read_payload();
        read_names("source");
        fields_.read_sequence(top_);
        fields_.read_time(top_);
        read_names("fields");
        if (top_.has("image")) {
            read_image(top_, order_, layout_.longest);
        }
        if (top_.has("slice")) {
            read_slice(top_);
        }
        read_steps();
        layout_.description = top_.canonical();
        return std::move(layout_);
    }

private:
    void read_basics() {
        layout_.header = top_.size("header", 0, largest_frame);
        if (top_.has("word")) {
            layout_.word = top_.size("word", 1, top_.has("stream_header") ? 256 * mib : largest_frame);
            top_.omit_if(layout_.word == 1, "word");
        }
        layout_.shortest = round_up(std::max<std::size_t>(layout_.header, 1), layout_.word);
        if (top_.has("max_length")) {
            layout_.max_length = top_.size("max_length", 1, largest_frame);
        }
        if (layout_.max_length < layout_.shortest) {
            top_.fail("max_length", fmt::format("is {} bytes, but no frame is shorter than {}",
                                                layout_.max_length, layout_.shortest));
        }
        layout_.longest = layout_.max_length;
    }

    void read_magic() {
        if (!top_.has("magic")) {
            return;
        }
        Section section = top_.section("magic");
        layout_.magic_offset = section.size("offset", 0, largest_frame);
        BytePattern magic = read_pattern(section, layout_.magic_offset, layout_.header);
        const std::size_t end = layout_.magic_offset + magic.bytes.size();
        if (end > layout_.header) {
            section.fail(fmt::format("ends at byte {}, outside the header of {} bytes", end, layout_.header));
        }
        layout_.magic = std::move(magic.bytes);
        layout_.probes = std::move(magic.probes);
        top_.put("magic", section.canonical());
    }

    void read_match() {
        Value tests;
        for (const Value& given : top_["match"].items()) {
            Section section = top_.item("match", given);
            read_test(section);
            tests.push(section.canonical());
        }
        if (!tests.is_null()) {
            top_.put("match", tests);
        }
    }

    void read_test(Section& section) {
        Choice choice{fields_.field(section)};
        const std::string_view key = section.either("equals", "in");
        if (key == "equals" && section[key].is_list()) {
            section.fail(key, "takes one value; for several, write 'in'");
        }
        std::vector<std::uint64_t> values;
        for (const Value& item : section[key].items()) {
            values.push_back(item.as_count());
        }
        if (values.empty()) {
            section.fail(key, "is empty, so no frame could match");
        }
        std::ranges::sort(values);
        values.erase(std::unique(values.begin(), values.end()), values.end());
        if (values.back() > choice.field.largest()) {
            section.fail(key, fmt::format("has {}, but the field holds at most {}", values.back(),
                                          choice.field.largest()));
        }
        if (values.size() == 1 && !choice.field.is_decimal()) {
            layout_.probes.push_back(choice.field.equals(values[0]));
            section.put("equals", values[0]);
            return;
        }
        Value list;
        for (const std::uint64_t value : values) {
            list.push(value);
            if (value < 64) {
                choice.small |= std::uint64_t{1} << value;
            } else {
                choice.large.push_back(value);
            }
        }
        section.put("in", list);
        layout_.choices.push_back(std::move(choice));
    }

    /// Reads `length` or `stride`, which must be able to reach `least`. Either bounds the longest frame.
    LengthRule read_extent(std::string_view key, ByteCount least) {
        LengthRule extent;
        if (top_[key].is_map()) {
            Section section = top_.section(key);
            extent.field = fields_.field(section);
            extent.unit = section.has("unit") ? section.size("unit", 1, largest_frame) : 1;
            extent.add = section.has("add") ? read_add(section) : 0;
            section.omit_if(extent.unit == 1, "unit");
            section.omit_if(extent.add == 0, "add");
            top_.put(key, section.canonical());
        } else {
            const ByteCount size = top_.size(key, 0, largest_frame);
            if (size % layout_.word != 0) {
                top_.fail(key, fmt::format("of {} is no multiple of 'word', {}", size, layout_.word));
            }
            extent.add = static_cast<std::int64_t>(size);
        }
        const std::uint64_t top =
            extent.field ? std::min<std::uint64_t>(extent.field->largest(), UINT32_MAX) : 0;
        const auto most = static_cast<std::int64_t>(extent.of(top));
        if (most < static_cast<std::int64_t>(least)) {
            top_.fail(key, fmt::format("is {}{} bytes, but no frame is shorter than {}",
                                       extent.field ? "at most " : "", most, least));
        }
        if (extent.add > static_cast<std::int64_t>(layout_.max_length)) {
            top_.fail(key, fmt::format("is {}{} bytes, more than 'max_length', {}",
                                       extent.field ? "at least " : "", extent.add, layout_.max_length));
        }
        layout_.longest = std::min<ByteCount>(layout_.longest, most);
        return extent;
    }

    void read_length() {
        static constexpr std::array<std::string_view, 5> names = {"datagram", "transfer", "trailer", "any",
                                                                  "layout"};
        static constexpr std::array kinds = {Length::datagram, Length::transfer, Length::trailer, Length::any,
                                             Length::layout};
        if (!top_.has("length") && top_.has("preset")) {
            const std::string preset = top_["preset"].as_text();
            top_.fail(fmt::format("needs the key 'length', as in {{preset: {}, length: BYTES}}", preset));
        }
        const Value& given = top_.required("length");
        const std::string text = given.is_scalar() ? given.as_text() : "";
        if (text.empty() || std::isalpha(static_cast<unsigned char>(text[0])) == 0) {
            layout_.length = read_extent("length", layout_.shortest);
            layout_.length_kind = layout_.length.field ? Length::field : Length::fixed;
            return;
        }
        const auto* name = std::ranges::find(names, text);
        if (name == names.end()) {
            top_.fail("length", fmt::format("cannot be '{}'{}", text, suggestion(text, names)));
        }
        layout_.length_kind = kinds.at(name - names.begin());
        top_.put("length", text);
    }

    void read_trailer() {
        const bool ends_frames = layout_.length_kind == Length::trailer;
        if (!top_.has("trailer")) {
            if (ends_frames) {
                top_.fail("length", "is 'trailer', which needs the key 'trailer', such as {hex: \"0D0A\"}");
            }
            return;
        }
        Section section = top_.section("trailer");
        layout_.trailer = read_pattern(section, 0, 0);
        const BytePattern& trailer = layout_.trailer;
        if (trailer.bytes.size() + (ends_frames ? layout_.header : 0) > layout_.longest) {
            section.fail(fmt::format("does not fit a frame of at most {} bytes", layout_.longest));
        }
        for (std::size_t at = 0; at < trailer.bytes.size(); ++at) {
            // Zero is the commonest byte in most data, so any other finds fewer false trailers.
            if (trailer.mask[at] == std::byte{0xff} &&
                (!layout_.trailer_anchor || trailer.bytes[*layout_.trailer_anchor] == std::byte{0})) {
                layout_.trailer_anchor = at;
            }
        }
        top_.put("trailer", section.canonical());
    }

    void read_stride() {
        if (!top_.has("stride")) {
            return;
        }
        const Length kind = layout_.length_kind;
        if (kind != Length::fixed && kind != Length::field && kind != Length::trailer) {
            top_.fail("stride", fmt::format("has no meaning with 'length: {}'; remove it with 'stride: null'",
                                            top_["length"].as_text()));
        }
        layout_.stride = read_extent("stride", kind == Length::fixed ? layout_.longest : layout_.shortest);
    }

    void read_payload() {
        PayloadRule& rule = layout_.payload;
        if (top_["payload"].is_map()) {
            Section section = top_.section("payload");
            rule.field = fields_.field(section);
            Value starts = Value::list();
            for (const Value& item : section.required("starts").items()) {
                starts.push(item.as_size());
                rule.starts.push_back(std::max<std::size_t>(item.as_size(), layout_.header));
            }
            section.put("starts", starts);
            top_.put("payload", section.canonical());
        } else if (top_.has("payload")) {
            rule.starts = {std::max<std::size_t>(top_.size("payload", 0, largest_frame), layout_.header)};
        }
    }

    void read_names(std::string_view key) {
        if (top_.has(key) && !top_[key].is_map()) {
            top_.fail(key, "must be a map of names to fields, such as {board: {offset: 0, size: 1}}");
        }
        const bool is_source = key == "source";
        if (is_source && top_[key].entries().size() > max_source_fields) {
            top_.fail(key, fmt::format("may have at most {} fields", max_source_fields));
        }
        Value names;
        for (const auto& [name, place, given] : top_[key].entries()) {
            if (name.empty() || (given.is_scalar() && (name == "offset" || name == "size"))) {
                top_.fail(key, "needs a name for each field, as in {board: {offset: 0, size: 1}}");
            }
            Section section(given, fmt::format("{}.{}", key, name), field_keys_schema());
            const Field field = fields_.field(section);
            names.set(name, section.canonical());
            const Value& in_source = top_.canonical()["source"][name];
            if (in_source.is_null()) {
                layout_.fields.push_back({name, field});
            } else if (to_json(in_source) != to_json(section.canonical())) {
                section.fail("has the name of another field in 'source'");
            }
            if (is_source) {
                layout_.source_names.push_back(name);
            }
        }
        if (!names.is_null()) {
            top_.put(key, names);
        }
    }

    void read_steps() {
        if (top_.has("stored_tables")) {
            layout_.stored_tables = std::make_shared<const TableSet>(read_table_set(top_["stored_tables"]));
            top_.put("stored_tables", to_value(*layout_.stored_tables));
        }
        if (layout_.length_kind == Length::layout && !top_.has("layout")) {
            top_.fail("length", "is 'layout', which needs the key 'layout'");
        }
        static constexpr std::array keys = {"stream_header", "state", "layout", "clocks"};
        if (std::ranges::any_of(keys, [this](const char* key) { return top_.has(key); })) {
            layout_.program =
                std::make_shared<const Program>(compile_program(description_, top_.canonical()));
        }
        for (const char* key : keys) {
            if (top_.has(key)) {
                top_.put(key, top_[key]);
            }
        }
    }

    const Value& description_;
    Section top_;
    ByteOrder order_ = read_order(top_);
    Layout layout_;
    FieldReader fields_{layout_, order_};
};

}  // namespace

double FrameInterval::read(const std::byte* frame) const {
    const auto found =
        std::ranges::find(ticks, mode ? mode->read(frame) : 0, &decltype(ticks)::value_type::first);
    return found != ticks.end() ? found->second : 0;
}

Layout compile_layout(const Value& description) {
    if (!Section(description, "", format_keys_schema()).has("preset")) {
        return Compiler(description).compile();
    }
    const Value whole = with_preset(description);
    try {
        return Compiler(whole).compile();
    } catch (const UsageError&) {
        const std::optional<Value> framing = without_added_layout(whole, description);
        if (!framing) {
            throw;
        }
        return Compiler(*framing).compile();
    }
}

}  // namespace weir::format
