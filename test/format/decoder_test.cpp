#include "format/decode/decoder.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "core/options/yaml.h"
#include "format/decode/row_condition.h"
#include "support/refusal.h"

namespace weir::format {
namespace {

using test::refuses;
using ::testing::HasSubstr;

Format format_with(const std::string& keys, const std::string& framing = "header: 0\nlength: datagram") {
    return Format::parse(parse_yaml(keys + "\nbyte_order: little\n" + framing, "f"));
}

std::vector<std::byte> from_hex(std::string hex) {
    std::erase(hex, ' ');
    std::vector<std::byte> bytes;
    for (std::size_t at = 0; at < hex.size(); at += 2) {
        bytes.push_back(static_cast<std::byte>(std::stoul(hex.substr(at, 2), nullptr, 16)));
    }
    return bytes;
}

void feed(Decoder& decoder, const std::vector<std::string>& frames) {
    std::vector<std::vector<std::byte>> bytes;
    std::ranges::transform(frames, std::back_inserter(bytes), from_hex);
    const std::vector<ByteView> views(bytes.begin(), bytes.end());
    ASSERT_EQ(decoder.decode(views), views.size());
}

/// Rows end with ';', cells are separated by ',', and an unknown value is '?'.
std::string text_of(const TableView& view) {
    std::string text;
    for (std::size_t row = 0; row < view.rows; ++row) {
        std::vector<std::string> cells;
        for (std::size_t index = 0; index < view.columns.size(); ++index) {
            const ColumnView& column = view.columns[index];
            const ColumnInfo& info = view.info->columns[index];
            std::vector<std::string> values;
            const std::size_t end = info.is_list ? column.start(row + 1) : row + 1;
            for (std::size_t at = info.is_list ? column.start(row) : row; at < end; ++at) {
                values.push_back(
                    with_type(info.type, [&]<class T>(T) { return fmt::to_string(+column.at<T>(at)); }));
            }
            cells.push_back(column.is_known(row) ? fmt::to_string(fmt::join(values, " ")) : "?");
        }
        text += fmt::format("{};", fmt::join(cells, ","));
    }
    return text;
}

std::string decoded(const std::string& keys, const std::vector<std::string>& frames) {
    Decoder decoder(format_with(keys));
    feed(decoder, frames);
    return text_of(decoder.tables()[0].view());
}

TEST(Decoder, ReadsNumbersOfEverySizeSignAndOrder) {
    EXPECT_EQ(decoded(R"(layout:
      - u24be: a
      - i40: b
      - u64: c
      - f32be: d
      - u16: {e: 0..3 signed, f: 4..7 gray, g: 8..15 bcd}
      - {decimal: h, size: 4}
      - {chars: i, size: 2}
      - row: [a, b, c, d, e, f, g, h, i: i == 'ok'])",
                      {"010203 feffffffff ffffffffffffffff 3fc00000 8e 42 20203137 6f6b"}),
              "66051,-2,18446744073709551615,1.5,-2,15,42,17,1;");
}

TEST(Decoder, GivesEachColumnTheSmallestTypeThatHoldsIt) {
    const Format format = format_with(R"(layout:
      - u32: {a: 0..7, b: 0..8}
      - row: [a, b, c: a - b, d: b << 30, e: a / 2, f: u32(a), g: f32(a)])");
    std::vector<std::string_view> types;
    for (const ColumnInfo& column : format.tables()[0].columns) {
        types.push_back(to_text(column.type));
        EXPECT_FALSE(column.may_be_unknown && column.name != "e") << column.name;
    }
    EXPECT_THAT(types,
                ::testing::ElementsAre("uint8", "uint16", "int16", "uint64", "float64", "uint32", "float32"));
}

TEST(Decoder, ReadsPackedMaskedAndInterleavedLists) {
    EXPECT_EQ(decoded(R"(layout:
      - {u12: a, count: 3}
      - {u12be: b, count: 2}
      - {u16: c, count: 2, bits: 0..3 signed}
      - {u8: d, at: position + 1, count: to_end, stride: 2}
      - row: [a, b, c, d, e: "a[1..2]", f: "sum(d) + max(a) - a[-1]", g: "a[3]"])",
                      {"21436587 09 123456 f7ff 0800 0001 0002 0003"}),
              "801 1620 2439,291 1110,7 -8,1 2 3,1620 2439,6,?;");
}

TEST(Decoder, AValueFromABranchThatWasNotTakenIsUnknown) {
    EXPECT_EQ(decoded(R"(layout:
      - repeat: to_end
        do:
          - u8: kind
          - switch: kind
            cases:
              1: [{u8: energy}, {u8: samples, count: 1}]
              2..3: [{u16be: samples, count: 2}]
            else: []
          - row: [energy, samples])",
                      {"010708 00 0201000002"}),
              "7,8;?,?;?,256 2;");
}

TEST(Decoder, LoopsNestAndSeeTheOuterNames) {
    EXPECT_EQ(decoded(R"(layout:
      - let: {seen: 0}
      - while: not next('E')
        index: block
        do:
          - u8: [size, mask]
          - within: size
            do:
              - each: 8
                index: bit
                do:
                  - if: mask[bit]
                    then: [{u8: adc}, {set: {seen: seen + 1}}, {row: [block, bit, adc, seen]}])",
                      {"0305 0a0bff 0180 0c 45"}),
              "0,0,10,1;0,2,11,2;1,7,12,3;");
}

const std::string marker_layout = R"(
state: {marker: {by: [board]}}
layout:
  - repeat: to_end
    do:
      - u8: {is_marker: 7, value: 0..6}
      - expect: value != 127
      - if: is_marker
        then: [{set: {marker: value}}]
        else: [{row: [board, ticks: 100 * marker + value]}])";

Format marker_format(unsigned board_bytes = 1) {
    return format_with(marker_layout,
                       fmt::format("header: {}\nlength: any\nsequence: {{offset: 0, size: 1}}\n"
                                   "source: {{board: {{offset: 1, size: {}}}}}",
                                   1 + board_bytes, board_bytes));
}

TEST(Decoder, StateIsUnknownUntilItIsSetAndStaleAfterItsSourcesLoss) {
    Decoder decoder(marker_format());
    feed(decoder, {"0001 01 81 02", "0002 82 03", "0201 04 83 05", "0102 06"});
    EXPECT_EQ(text_of(decoder.tables()[0].view()), "1,?,0;1,102,0;2,203,0;1,104,1;1,305,0;2,206,0;");
}

TEST(Decoder, ADamagedFrameGivesNoRowAndSetsNoState) {
    Decoder decoder(marker_format());
    feed(decoder, {"0001 81 01", "0101 89 02 7f", "02", "0201 03"});
    EXPECT_EQ(text_of(decoder.tables()[0].view()), "1,101,0;1,103,1;");
    EXPECT_EQ(decoder.undecoded().frames, 2U);
    EXPECT_EQ(decoder.undecoded().bytes, 6U);
    EXPECT_EQ(decoder.undecoded().cause, "the frame's header reads past the end");
}

TEST(Decoder, SavedStateGoesOnInAnotherDecoderAlsoWithWideKeys) {
    const Format format = marker_format(4);
    Decoder follower(format, Decoder::Output::state_only);
    feed(follower, {"00 ffffffff 81", "00 00000010 82"});
    std::vector<std::byte> state;
    follower.save_state(state);
    Decoder decoder(format);
    EXPECT_FALSE(decoder.restore_state(ByteView(state).subspan(8)));
    ASSERT_TRUE(decoder.restore_state(state));
    feed(decoder, {"01 ffffffff 01", "05 00000010 02", "00 07000000 03"});
    EXPECT_EQ(text_of(decoder.tables()[0].view()), "4294967295,101,0;268435456,202,1;7,?,0;");
}

TEST(Decoder, NeedsTheStreamsHeaderAndMeasuresFramesWithIt) {
    Decoder decoder(
        format_with("stream_header: [{text: H}, {u8: size}]\n"
                    "layout: [{u8: samples, count: size}, {row: [samples]}]",
                    "header: 0\nlength: layout"));
    StreamHeader& header = decoder.header();
    feed(decoder, {"0102"});
    EXPECT_EQ(decoder.undecoded().cause, "the stream's header is missing");
    EXPECT_EQ(header.read(from_hex("48"), false).kind, Extent::needs_more);
    EXPECT_THAT(header.read(from_hex("4902"), false).cause, HasSubstr("'text: H' finds other bytes"));
    EXPECT_EQ(header.read(from_hex("480209"), false).length, 2U);
    EXPECT_EQ(header.measure_frame(from_hex("01"), false).kind, Extent::needs_more);
    EXPECT_EQ(header.measure_frame(from_hex("010203"), false).length, 2U);
    feed(decoder, {"0102"});
    EXPECT_EQ(text_of(decoder.tables()[0].view()), "1 2;");
}

TEST(Decoder, AnExclamationMarkBindsAsInCAndNotAsInPython) {
    EXPECT_EQ(decoded(R"(layout:
      - u8: x
      - row: {a: "!x & 2", b: "not x & 2", c: "!x + 1", d: "!x[1] && x", e: "!!x", f: "x != 5"})",
                      {"05"}),
              "0,1,1,1,1,0;");
}

TEST(Decoder, ThePayloadMayStartInsideTheHeader) {
    const std::string layout = "layout: [{u8: x}, {row: [x]}]";
    Decoder inside(format_with(layout, "header: 2\nlength: 2\npayload: 1"));
    feed(inside, {"0708"});
    EXPECT_EQ(text_of(inside.tables()[0].view()), "8;");
    Decoder after(format_with(layout, "header: 2\nlength: 2"));
    feed(after, {"0708"});
    EXPECT_THAT(after.undecoded().cause, HasSubstr("`payload: 0`"));
}

TEST(Decoder, AFrameMayEndWhereTheNextOneOrTheEndOfTheStreamIsAhead) {
    for (const std::string condition : {"not next('H')", "ahead(0) < 64"}) {
        Decoder decoder(
            format_with("layout: [{text: H}, {while: " + condition + ", do: [{u8: x}, {row: [x]}]}]",
                        "header: 0\nlength: layout"));
        StreamHeader& header = decoder.header();
        EXPECT_EQ(header.measure_frame(from_hex("480102 4803"), false).length, 3U);
        EXPECT_EQ(header.measure_frame(from_hex("4803"), false).kind, Extent::needs_more);
        EXPECT_EQ(header.measure_frame(from_hex("4803"), true).length, 2U);
        feed(decoder, {"480102", "4803"});
        EXPECT_EQ(text_of(decoder.tables()[0].view()), "1;2;3;");
    }
    Decoder cut(format_with("layout: [{let: {more: 1}}, {while: more, do: [{u8: x}, {set: {more: x}}]}]",
                            "header: 0\nlength: layout"));
    EXPECT_EQ(cut.header().measure_frame(from_hex("0101"), true).length, 0U);
}

TEST(Decoder, AFrameOfAnyLengthMustBeReadToItsEnd) {
    Decoder decoder(format_with("layout: [{u8: x}, {row: [x]}]", "header: 0\nlength: any"));
    feed(decoder, {"01", "0203"});
    EXPECT_EQ(text_of(decoder.tables()[0].view()), "1;");
    EXPECT_THAT(decoder.undecoded().cause, HasSubstr("needs `repeat: to_end`"));
}

TEST(Decoder, AFrameCannotAskForEndlessWorkOrOutput) {
    const std::vector<std::pair<std::string, std::string>> cases = {
        {"[{u8: n}, {repeat: to_end, do: [{skip: n}]}]", "a round that reads nothing"},
        {"[{each: 4096, do: [{each: 4096, do: [{row: {x: 1}}]}]}]", "too much work"},
        {"[{u8: n}, {repeat: to_end, do: [{u8: m}, {seek: n}]}]", "goes back"},
        {"[{u8: n}, {u64: s, count: n - 1}]", "negative"},
        {"[{repeat: to_end, do: [{u8: x}, {u8: s, at: 0, count: 60000}, {row: [s]}]}]", "more rows than"},
    };
    const std::vector<std::byte> zeros(60000);
    for (const auto& [steps, cause] : cases) {
        Decoder decoder(format_with("layout: " + steps));
        const ByteView frame = zeros;
        decoder.decode(std::span(&frame, 1));
        EXPECT_THAT(decoder.undecoded().cause, HasSubstr(cause)) << steps;
        EXPECT_TRUE(decoder.tables().empty() || decoder.tables()[0].size() == 0) << steps;
    }
}

TEST(Layout, MistakesAreRefusedWithTheirLine) {
    const std::vector<std::pair<std::string, std::string>> cases = {
        {"- repaet: 3", "f:3:3: unknown step 'repaet' (did you mean 'repeat'?)"},
        {"- row: [adx]", "f:3:9: in 'adx': unknown name 'adx' (did you mean 'adc'?)"},
        {"- row: [adc + 1]", "needs a name too"},
        {"- u16: {x: 7..4}", "lowest bit first"},
        {"- u16: {x: 8..16}", "f:3:12: there is no bit 16"},
        {"- let: {x: 'adc[16]'}", "there is no bit 16"},
        {"- u12: x", "needs a `count`"},
        {"- u128: x", "there is no type 'u128'"},
        {"- {u8: x, u16: y}", "'u16' is a step of its own"},
        {"- {u8: x, count: adc / 2}", "// divides"},
        {"- {if: adc = 1, then: []}", "write == to compare"},
        {"- {if: adc}", "needs the key 'then'"},
        {"- {repeat: 3, do: [{let: {x: 1}}]}", "must read or skip something"},
        {"- {repeat: 3, do: [{u8: x}]}\n- row: [x]", "f:4:9: in 'x': 'x' belongs to another loop"},
        {"- u8: x\n- count: 3", "f:4:3: 'count' is no step, but a key of one"},
        {"- row: {x: adc * 2^32}", "not a power"},
        {"- u8: x, y", "several names in brackets"},
        {"- row: {x: ! adc}", "f:3:12: the YAML tag '!'"},
        {"- {repeat: 3, do: [{u8: x}, {let: {adc: adc + x}}]}", "use `set`"},
        {"- {switch: adc, cases: {1..3: [], 3: []}}", "an earlier case"},
        {"- {switch: adc, cases: {0x10000: []}}", "always from 0 to 65535"},
        {"- set: {x: 1}", "'x' is neither"},
        {"- {u8: s, count: 2}\n- row: {x: s + 1}", "a list is not a number"},
        {"- {u8: s, count: 2}\n- row: {x: s}\n- row: {x: adc}",
         "f:5:3: column 'x': it is a list in one place"},
        {"- row: {x: " + std::string(40, '(') + "1" + std::string(40, ')') + "}", "nests more than 32"},
        {"- row: [adc]\nstate: {x: {}}", "no step of the layout sets the state 'x'"},
        {"- row: [adc]\nclocks: {hits: {rate: 1 MHz}}", "no column 'ticks'"},
    };
    for (const auto& mistake : cases) {
        EXPECT_TRUE(refuses([&] { format_with("layout:\n- u16: adc\n" + mistake.first); }, mistake.second));
    }
    const std::string framing = "header: 0\nlength: layout";
    EXPECT_TRUE(
        refuses([&] { format_with("layout: [{u8: x, count: to_end}]", framing); }, "only inside `within`"));
    EXPECT_TRUE(refuses(
        [&] { format_with("state: {s: {}}\nlayout: [{set: {s: 1}}, {if: s, then: [{skip: 1}]}]", framing); },
        "cannot depend on state"));
}

TEST(Tables, RowsSurviveSelectionAndFramesOfAnySize) {
    const Format format = format_with(R"(layout:
      - repeat: to_end
        do:
          - u8: size
          - {u16: samples, count: size}
          - row: [size, samples, first: "samples[0]"])");
    Decoder decoder(format);
    feed(decoder, {"02 0100 0200  00  01 0300  03 0400 0500 0600"});
    const TableSet set = *table_format({format.tables(), {"board"}}).stored_tables();
    EXPECT_EQ(set.tables, format.tables());

    std::vector<std::uint32_t> chosen;
    RowCondition(set.tables[0], "not first == 3 and sum(samples) > 0")
        .select(decoder.tables()[0].view(), chosen);
    Rows rows(set.tables[0]);
    rows.append(decoder.tables()[0].view(), chosen);
    EXPECT_EQ(text_of(rows.view()), "2,1 2,1;3,4 5 6,4;");

    std::string text;
    for (TableView rest = decoder.tables()[0].view(); rest.rows != 0;) {
        const std::size_t count = rows_that_fit(rest, 64);
        std::vector<std::byte> frame(table_frame_size(rest, count));
        write_table_frame(frame, {.rows = static_cast<std::uint32_t>(count)}, rest);
        TableView view;
        EXPECT_FALSE(read_table_frame(ByteView(frame).first(frame.size() - 8), set, view));
        ASSERT_TRUE(read_table_frame(frame, set, view));
        text += text_of(view) + "|";
        rest.drop_front(count);
    }
    EXPECT_EQ(text, "2,1 2,1;0,,?;1,3,3;|3,4 5 6,4;|");
}

}  // namespace
}  // namespace weir::format
