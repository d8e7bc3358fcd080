#include "format/format.h"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <random>

#include "core/error.h"
#include "core/options/yaml.h"

namespace weir {
namespace {

using namespace format;

Format format_of(std::string_view yaml) {
    return Format::parse(parse_yaml(yaml, "f.yaml"));
}

std::string canonical(std::string_view yaml) {
    return to_json(format_of(yaml).description());
}

std::string refusal(std::string_view yaml) {
    try {
        format_of(yaml);
    } catch (const UsageError& error) {
        return error.what();
    }
    return "accepted";
}

/// `sls` has no length of its own.
Value completed(Value description, std::string_view name) {
    if (name == "sls") {
        description.set("length", 5232U);
    }
    return description;
}

Format preset(std::string_view name) {
    Value description;
    description.set("preset", name);
    return Format::parse(completed(description, name));
}

TEST(Format, PresetsFrameAsThePublishedDescriptionsDo) {
    const std::string path = "../shared/samples/presets.yaml";
    if (::access(path.c_str(), R_OK) != 0) {
        GTEST_SKIP() << "no " << path;
    }
    const Value published = load_yaml(path);
    for (const Value::Entry& entry : published.entries()) {
        Value built_in = preset(entry.key).description();
        for (const char* key : {"payload", "state", "layout", "clocks"}) {
            built_in.erase(key);
        }
        if (built_in["sequence"].has("when")) {
            built_in.erase("sequence");
        }
        if (entry.key == "mark5b") {
            built_in.find("sequence")->find("restarts_with")->erase("seconds");
        }
        EXPECT_EQ(to_json(built_in), to_json(Format::parse(completed(entry.value, entry.key)).description()));
    }
}

TEST(Format, AChangeThatDoesNotSuitALayoutAddedToAPresetStillFrames) {
    for (const char* yaml :
         {"{preset: tpx3, source: null}", "{preset: srs, source: {card: {offset: 7, size: 1}}}"}) {
        EXPECT_TRUE(format_of(yaml).tables().empty()) << yaml;
    }
    EXPECT_FALSE(format_of("{preset: ess, fields: {kind: {offset: 5, size: 1}}}").tables().empty());
    EXPECT_EQ(format_of("{preset: srs, header: 20}").header(), 20U);
    EXPECT_NE(refusal("{preset: tpx3, source: null, clocks: {hits: {rate: 1}}}"), "accepted");
    EXPECT_NE(refusal("{preset: wavedump1, source: null}"), "accepted");
}

TEST(Format, AChangeThatMayMoveAPresetsOptionalCounterRemovesIt) {
    EXPECT_TRUE(format_of("{preset: tpx3, header: 8, max_length: 9000}").has_sequence());
    for (const char* keys : {"source: null", "header: 12", "length: datagram", "byte_order: big"}) {
        EXPECT_FALSE(format_of(fmt::format("{{preset: tpx3, {}}}", keys)).has_sequence()) << keys;
    }
}

TEST(Format, AFieldMayHaveAnySizeItsOwnOrderOrDigits) {
    const Format format = format_of(R"({byte_order: little, header: 12, length: 12, fields: {
        five: {offset: 7, size: 5}, seven: {offset: 0, size: 7, byte_order: big},
        text: {offset: 0, size: 12, decimal: true}, last: {offset: 10, size: 2, decimal: true}}})");
    const std::byte* frame = text_bytes("  3456789012").data();
    EXPECT_EQ(format.field("five")->read(frame), 0x3231303938U);
    EXPECT_EQ(format.field("seven")->read(frame), 0x20203334353637U);
    EXPECT_EQ(format.field("text")->read(frame), 3456789012U);
    EXPECT_EQ(format.field("last")->read(frame), 12U);
}

TEST(Format, OneKeyOfAPresetsTimeOrSequenceChangesAlone) {
    EXPECT_EQ(canonical("{preset: srs, time: {rate: 44.44 MHz}}"),
              canonical("{preset: srs, time: {offset: 8, size: 4, rate: 44440000}}"));
    EXPECT_EQ(canonical("{preset: jungfrau, sequence: {factor: 64}}"), canonical("jungfrau_half"));
    EXPECT_EQ(canonical("{preset: vdif, sequence: {restarts_with: null, modulus: 100}}"),
              canonical("{preset: vdif, sequence: {offset: 4, size: 3, modulus: 100}}"));
}

TEST(Format, AClockWrapsAtItsModulusOrElseAtItsRange) {
    EXPECT_TRUE(preset("srs").time()->modulus == Ticks{1} << 32U);
    EXPECT_TRUE(format_of("{preset: srs, time: {modulus: 3600000000}}").time()->modulus == 3'600'000'000U);
    EXPECT_EQ(refusal("{preset: srs, time: {modulus: 5000000000}}"),
              "f.yaml:1:31: the format's 'time.modulus' is more than the counter's 4294967296 values");
}

TEST(Format, APayloadStartsAfterTheWholeHeader) {
    std::array<std::byte, 200> frame{};
    EXPECT_EQ(preset("vdif").payload_start(frame), 32U);
    EXPECT_EQ(preset("vdif").payload_start(ByteView(frame).first(24)), 24U);
    EXPECT_EQ(preset("ess").payload_start(frame), 30U);
    EXPECT_EQ(preset("sls").payload_start(frame), 112U);
    EXPECT_EQ(preset("srs").payload_start(frame), 16U);
    EXPECT_EQ(format_of("{preset: ess, header: 40}").payload_start(frame), 40U);
    frame[1] = std::byte{1};
    EXPECT_EQ(preset("ess").payload_start(frame), 32U);
    frame[3] = std::byte{0x40};
    EXPECT_EQ(preset("vdif").payload_start(frame), 16U);
}

TEST(Format, DescriptionReadsBackThroughJson) {
    std::vector<Format> formats = {format_of(R"(
        {byte_order: big, header: 12, word: 2, length: {offset: 0, size: 2, unit: 2, add: -4}, max_length: 1 KiB,
         trailer: {hex: "0012", mask: "00ff"}, match: {offset: 2, size: 8, in: [0xffffffffffffffff, 1]},
         sequence: {offset: 4, size: 8, step: 3, modulus: 0xfffffffffffffff0},
         time: {offset: 4, size: 4, rate: 44444444.4}})")};
    for (const std::string_view name : preset_names()) {
        formats.push_back(preset(name));
    }
    for (const Format& format : formats) {
        const std::string json = to_json(format.description());
        EXPECT_FALSE(format.description().has("preset"));
        EXPECT_EQ(to_json(Format::parse(parse_json(json)).description()), json);
    }
}

TEST(Format, NothingIsRaw) {
    EXPECT_EQ(to_json(Format().description()), canonical("raw"));
    EXPECT_EQ(Format::parse(Value()).length(), Format::Length::any);
}

TEST(Format, SpellingsOfOneThingShareOneDescription) {
    const std::pair<const char*, const char*> overrides[] = {
        {"magic: {offset: 0, hex: 57454952}", ""},
        {"magic: {offset: 0, hex: '0x57 0x45 49_52'}", ""},
        {"header: 0x20, word: 1, match: []", ""},
        {"length: {size: 4, offset: 4, unit: 1, add: 0, bits: 0..31}", ""},
        {"sequence: {offset: 16, size: 8, step: 1, modulus: 18446744073709551616}", ""},
        {"time: {offset: 24, size: 8, rate: 1 GHz}", ""},
        {"match: {offset: 8, size: 1, bits: 3, in: [1, 1]}",
         "match: [{offset: 8, size: 1, bits: 3..3, equals: 1}]"},
        {"trailer: {text: \"\\r\\n\", mask: ffff}", "trailer: {hex: 0D0A}"},
        {"length: 1KiB", "length: 1024"},
    };
    for (const auto& [one, other] : overrides) {
        EXPECT_EQ(canonical(fmt::format("{{preset: sim, {}}}", one)),
                  canonical(fmt::format("{{preset: sim, {}}}", other)));
    }
}

TEST(Format, AKeyReplacesThePresetsWholeAndNullRemovesIt) {
    const Format format = format_of("{preset: sim, source: {half: {offset: 8, size: 2}}, sequence: null}");
    EXPECT_EQ(format.source_names(), std::vector<std::string>{"half"});
    EXPECT_EQ(format.field_names(), (std::vector<std::string_view>{"half", "crc32c"}));
    EXPECT_EQ(format.field("source"), nullptr);
    EXPECT_FALSE(format.has_sequence());
}

TEST(Format, APresetsFieldMayBecomeASource) {
    const Format format = format_of("{preset: ess, source: {instrument: {offset: 5, size: 1}}}");
    EXPECT_EQ(format.field_names(), std::vector<std::string_view>{"instrument"});
}

TEST(Format, LongestFollowsTheLengthAndMaxLength) {
    const std::tuple<const char*, ByteCount, bool> cases[] = {
        {"mark5b", 10016, true},
        {"tpx3", 65543, false},
        {"vita49", 262140, false},
        {"vdif", 65536, true},
        {"sim", 16 * mib, false},
        {"srs", 16 * mib, false},
        {"{preset: sim, max_length: 1 GiB}", gib, true},
    };
    for (const auto& [yaml, longest, stated] : cases) {
        EXPECT_EQ(format_of(yaml).longest(), longest) << yaml;
        EXPECT_EQ(format_of(yaml).longest_is_stated(), stated) << yaml;
    }
}

TEST(Format, TimeMayPass64Bits) {
    std::array<std::byte, 28> header{};
    store(&header[16], __builtin_bswap32(4'000'000'000U));
    store(&header[20], __builtin_bswap64(999'999'999'999U));
    const Format format = preset("vita49");
    EXPECT_TRUE(format.time()->ticks.read(header.data()) == Ticks{4'000'000'001U} * 1'000'000'000'000U - 1);
    EXPECT_EQ(format.time()->rate, 1e12);
    EXPECT_EQ(preset("tpx3").time(), nullptr);
}

TEST(Field, ReadsEveryPositionOfEveryHeader) {
    std::mt19937_64 random(1);
    for (int round = 0; round < 20000; ++round) {
        const std::size_t size = std::array{1, 2, 3, 4, 6, 8}[random() % 6];
        // On the heap and no longer than the header, so that a sanitizer sees any read outside it.
        std::vector<std::byte> header(size + random() % 12);
        std::ranges::generate(header, [&] { return static_cast<std::byte>(random()); });
        const std::size_t offset = random() % (header.size() - size + 1);
        const std::size_t low = random() % (8 * size);
        const std::size_t width = 1 + random() % (8 * size - low);
        const bool big = random() % 2 == 0;
        Ticks whole = 0;
        for (std::size_t at = 0; at < size; ++at) {
            whole = whole * 256 + std::to_integer<unsigned>(header[offset + (big ? at : size - 1 - at)]);
        }
        const auto value = static_cast<std::uint64_t>((whole >> low) % (Ticks{1} << width));

        const Field field({offset, size, low, width}, big ? ByteOrder::big : ByteOrder::little,
                          header.size());
        ASSERT_EQ(field.read(header.data()), value) << round;
        ASSERT_TRUE(field.equals(value).holds(header.data())) << round;
        ASSERT_FALSE(field.equals(value ^ (1ULL << random() % width)).holds(header.data())) << round;
    }
}

TEST(Format, RefusalNamesThePlaceAndTheNearestKey) {
    EXPECT_EQ(refusal("preset: sim\nsequence:\n  ofset: 4\n"),
              "f.yaml:3:3: unknown key 'ofset' in the format's 'sequence' (did you mean 'offset'?)");
    EXPECT_EQ(refusal("preset: sim\nheadr: 8\n"),
              "f.yaml:2:1: unknown key 'headr' in the format (did you mean 'header'?)");
    EXPECT_EQ(refusal("vita94"), "f.yaml:1:1: unknown format preset 'vita94' (did you mean 'vita49'?)");
    EXPECT_EQ(refusal("sls"),
              "f.yaml:1:1: the format needs the key 'length', as in {preset: sls, length: BYTES}");
    EXPECT_EQ(refusal("header: 16\npreset: sim\n"),
              "f.yaml:2:9: the format's 'sequence' ends at byte 24, outside the header of 16 bytes");
}

TEST(Format, RefusesWhatCannotWork) {
    const std::pair<const char*, const char*> cases[] = {
        {"byte_order: null", "needs the key 'byte_order'"},
        {"byte_order: litle", "did you mean 'little'"},
        {"header: null", "needs the key 'header'"},
        {"word: 0", "'word' must be at least 1"},
        {"max_length: 31", "no frame is shorter than 32"},
        {"max_length: 2 GiB", "'max_length' must be at most"},
        {"magic: WEIR", "'magic' must be a map"},
        {"magic: {offset: 30, text: WEIR}", "ends at byte 34"},
        {"magic: {offset: 0}", "either 'hex' or 'text'"},
        {"magic: {offset: 0, text: a, hex: aa}", "not both"},
        {"magic: {offset: 0, text: ''}", "is empty"},
        {"magic: {offset: 0, hex: abc}", "two hex digits a byte"},
        {"magic: {offset: 0, hex: xy}", "two hex digits a byte"},
        {"match: [{offset: 0, size: 1}]", "either 'equals' or 'in'"},
        {"match: [{offset: 0, size: 1, bits: 0..3, equals: 16}]", "holds at most 15"},
        {"match: [{offset: 0, size: 1, in: []}]", "is empty"},
        {"match: [{offset: 0, size: 1, equals: [1, 2]}]", "write 'in'"},
        {"length: datagrm", "did you mean 'datagram'"},
        {"length: 31", "no frame is shorter than 32"},
        {"length: 17 MiB", "more than 'max_length'"},
        {"length: 34, word: 4", "no multiple of 'word'"},
        {"length: {offset: 4, size: 1, bits: 0..3}", "at most 15 bytes"},
        {"length: {offset: 4, size: 4, unit: 0}", "'length.unit' must be at least 1"},
        {"length: {offset: 4, size: 4, add: -0.5}", "whole number"},
        {"length: trailer", "needs the key 'trailer'"},
        {"trailer: {hex: aabb, mask: ff}", "as many bytes"},
        {"length: trailer, trailer: {hex: aabb}, max_length: 33", "does not fit"},
        {"length: 64, stride: 48", "no frame is shorter than 64"},
        {"length: any, stride: 48", "has no meaning"},
        {"source: [a]", "map of names"},
        {"source: {offset: 0, size: 1}", "needs a name"},
        {"source: {a: 0, b: 0, c: 0, d: 0, e: 0, f: 0, g: 0, h: 0, i: 0}", "at most 8"},
        {"source: {crc32c: {offset: 0, size: 1}}", "another field"},
        {"fields: {a: {offset: 0, size: 9}}", "1 to 8 bytes"},
        {"fields: {a: {offset: 0, size: 19, decimal: true}}", "at most 18"},
        {"fields: {a: {offset: 30, size: 3, decimal: true}}", "ends at byte 33"},
        {"fields: {a: {offset: 0, size: 2, decimal: true, bits: 1}}", "does not go with 'decimal'"},
        {"sequence: {when: {offset: 40, size: 1}}", "needs the key 'equals'"},
        {"sequence: {when: {offset: 40, size: 1, equals: 256}}", "at most 255"},
        {"length: 40, sequence: {when: {offset: 40, size: 1, equals: 1}}", "no frame is longer than 40"},
        {"time: {interval: 0.5}", "at least 2 ticks"},
        {"time: {interval: {offset: 0, size: 1, ticks: {256: 10}}}", "does not fit its field"},
        {"time: {interval: 10, when: {offset: 0, size: 1, equals: 1}}", "does not go with 'when'"},
        {"fields: {a: {offset: 0xffffffffffffffff, size: 1}}", "'fields.a.offset' must be at most"},
        {"fields: {a: {offset: 0, size: 1, bits: 7..4}}", "lowest bit first"},
        {"fields: {a: {offset: 0, size: 1, bits: [4, 7]}}", "lowest bit first"},
        {"fields: {a: {offset: 0, size: 1, bits: 4..8}}", "last one of this field is 7"},
        {"sequence: {offset: 0, size: 1, modulus: 257}", "256 values"},
        {"sequence: {offset: 0, size: 1, step: 0}", "at least 1"},
        {"sequence: {offset: 0, size: 1, step: 256}", "at most 255"},
        {"sequence: {offset: 0, size: 1, factor: 2}", "does not go with"},
        {"sequence: {coarse: {offset: 0, size: 1}, fine: {offset: 1, size: 1}}", "needs the key 'factor'"},
        {"time: {offset: 0, size: 1}", "needs the key 'rate'"},
        {"time: {offset: 0, size: 1, rate: 0}", "more than 0"},
    };
    for (const auto& [keys, cause] : cases) {
        const std::string message = refusal(fmt::format("{{preset: sim, {}}}", keys));
        EXPECT_TRUE(message.starts_with("f.yaml:1:") && message.find(cause) != std::string::npos)
            << keys << " gave: " << message;
    }
}

}  // namespace
}  // namespace weir
