#include "format/section.h"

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
    return {
        {"preset", any, "The preset or named format that supplies every key not given."},
        {.name = "byte_order", .kind = choice, .help = "For all fields.", .choices = {"little", "big"}},
        {"header", size, "The shortest frame. It must cover the magic and all fields."},
        map_of("magic", "Constant bytes.", {{"offset", size, "Where they start."}, letters, hex}),
        match,
        {.name = "length",
         .kind = any,
         .help = "Where the frame ends: bytes, a field or a word.",
         .keys = extent},
        map_of("trailer", "The last bytes of a frame.",
               {hex, {"mask", text, "The bits to compare, in hex."}, letters}),
        {"word", size, "Alignment, counted from the start of the stream."},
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
                                                .choices = {"binary", "bcd"}}}))})),
        map_of("time", "The board's clock.",
               compound_and({{"rate", rate, "Ticks a second."},
                             {"modulus", text, "The value at which it wraps to 0."}})),
        {"fields", any, "Other fields by name, which stages can use."},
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

}  // namespace

const Schema& field_keys_schema() {
    using enum OptionKind;
    static const Schema schema = {{"offset", size, "Bytes from the start of the frame."},
                                  {"size", size, "1, 2, 3, 4, 6 or 8 bytes."},
                                  {"bits", text, "One bit, or a range such as `4..7`. Bit 0 is the lowest."}};
    return schema;
}

const Schema& format_keys_schema() {
    static const Schema schema = make_format_keys();
    return schema;
}

}  // namespace weir::format
