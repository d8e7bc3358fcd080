#include "format/contents.h"

#include <fmt/core.h>

#include <array>

#include "core/options/options.h"
#include "format/layout.h"

namespace weir::format {
namespace {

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

}  // namespace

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

void read_contents(Section& description, ByteOrder order, ByteCount longest) {
    if (description.has("image")) {
        read_image(description, order, longest);
    }
    if (description.has("slice")) {
        read_slice(description);
    }
}

}  // namespace weir::format
