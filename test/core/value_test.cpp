#include "core/options/value.h"

#include <gtest/gtest.h>

#include <random>

#include "core/error.h"
#include "core/options/options.h"
#include "core/options/units.h"
#include "core/options/yaml.h"
#include "support/refusal.h"

namespace weir {
namespace {

using test::refuses;

TEST(Value, ReadsCountsInEverySpelling) {
    for (const char* text : {"1000", "1_000", "1e3", "1E+3", "1.0e3", "0x3e8", "0X3E8", "0o1750",
                             "0b11_1110_1000", "+1000", "1000.0", " 1000 ", "10000e-1"}) {
        EXPECT_EQ(Value(text).as_count(), 1000U) << text;
    }
    EXPECT_EQ(Value("0").as_count(), 0U);
    EXPECT_EQ(Value(1000.0).as_count(), 1000U);
}

TEST(Value, KeepsAllSixtyFourBits) {
    std::mt19937_64 random(1);
    for (int i = 0; i < 200; ++i) {
        const std::uint64_t count = i == 0 ? UINT64_MAX : random();
        EXPECT_EQ(Value(std::to_string(count)).as_count(), count);
        EXPECT_EQ(parse_json(to_json(count)).as_count(), count);
    }
    EXPECT_EQ(Value("0xffff_ffff_ffff_ffff").as_count(), UINT64_MAX);
    EXPECT_EQ(Value("1.8446744073709551615e19").as_count(), UINT64_MAX);
}

TEST(Value, RefusesCountsThatCouldBeMisread) {
    const std::pair<const char*, const char*> cases[] = {
        {"010", "octal"},       {"000", "octal"},    {"1,000", "comma"},
        {"10.000", "point"},    {"1.5", "fraction"}, {"-1", "negative"},
        {"1 000", "'1 000'"},   {"1:30", "'1:30'"},  {"12abc", "'12abc'"},
        {"", "whole number"},   {"0x", "'0x'"},      {"1e", "'1e'"},
        {"1e999", "too large"}, {"true", "'true'"},  {"18446744073709551616", "too large"},
    };
    for (const auto& [text, cause] : cases) {
        EXPECT_TRUE(refuses([value = Value(text)] { value.as_count(); }, cause)) << text;
    }
}

TEST(Value, ReadsNumbers) {
    EXPECT_EQ(Value("0.1").as_number(), 0.1);
    EXPECT_EQ(Value("-2.5e-3").as_number(), -0.0025);
    EXPECT_EQ(Value(".5").as_number(), 0.5);
    EXPECT_EQ(Value("0x10").as_number(), 16);
    for (const char* text : {"nan", ".inf", "1e999", "0,5", "5%"}) {
        EXPECT_THROW(Value(text).as_number(), UsageError) << text;
    }
}

TEST(Value, ReadsSizesInAnyCase) {
    for (const char* text : {"64MiB", "64 mib", "64 MIB", "64Mi", "65536 KiB", "0.0625 GiB", "67108864",
                             "0x4000000", "67108864 bytes", "64\u00a0MiB", "6.4e1 MiB"}) {
        EXPECT_EQ(Value(text).as_size(), 64 * mib) << text;
    }
    EXPECT_EQ(Value("1.5 GB").as_size(), 1'500'000'000U);
    EXPECT_EQ(Value("2 kb").as_size(), 2000U);
    EXPECT_EQ(Value("0B").as_size(), 0U);
    EXPECT_TRUE(refuses([] { Value("64M").as_size(); }, "MiB"));
    for (const char* text : {"1,5 GB", "1.5 B", "64 ms", "MiB", "1 GiB 2", "-1 MiB", "1e9 TiB", "1 Gbit"}) {
        EXPECT_THROW(Value(text).as_size(), UsageError) << text;
    }
}

TEST(Value, ReadsTimesAndWantsTheirUnit) {
    for (const char* text :
         {"90s", "90 S", "1.5 min", "1m30s", "1 min 30 s", "90000 MS", "9e7 \u00b5s", "0.025 h"}) {
        EXPECT_EQ(Value(text).as_duration(), 90s) << text;
    }
    EXPECT_EQ(Value("0").as_duration(), 0s);
    EXPECT_TRUE(refuses([] { Value("10").as_duration(); }, "needs a unit"));
    for (const char* text : {"1m30", "1:30", "5 MiB", "-1 s", "1 000 ms", "1s 1s", "1e9 d"}) {
        EXPECT_THROW(Value(text).as_duration(), UsageError) << text;
    }
}

TEST(Value, TellsBitsFromBytesInRates) {
    for (const char* text :
         {"1 GB/s", "1gB/s", "1 GB/S", "8 Gb/s", "8 gbit/s", "8 GBIT/S", "8Gbps", "1000 MB/s"}) {
        EXPECT_EQ(Value(text).as_rate().of, Rate::Of::bytes) << text;
        EXPECT_EQ(Value(text).as_rate().per_second, 1e9) << text;
    }
    for (const char* text : {"10 kHz", "10KHZ", "0.01 mhz", "10000", "1e4/s", "10000 frames/s"}) {
        EXPECT_EQ(Value(text).as_rate().of, Rate::Of::frames) << text;
        EXPECT_EQ(Value(text).as_rate().per_second, 1e4) << text;
    }
    EXPECT_EQ(Value("1 mib/s").as_rate().per_second, mib);
    EXPECT_TRUE(refuses([] { Value("1 gb/s").as_rate(); }, "Gbit/s or GB/s"));
    for (const char* text : {"0 Hz", "-1 Hz", "1 GB", "fast", "1 Gib/s"}) {
        EXPECT_THROW(Value(text).as_rate(), UsageError) << text;
    }
}

TEST(Value, CanBeAssignedAPartOfItself) {
    Value value = parse_yaml("a: {b: [1, 2]}", "f");
    value = value["a"];
    value = std::move(*value.find("b"));
    EXPECT_EQ(to_json(value), R"(["1","2"])");
}

TEST(Json, RoundTripsEveryKindInOrder) {
    const std::string text = R"({"z":null,"a":[true,7,-0.5,"é\n\""],"m":{},"l":[]})";
    EXPECT_EQ(to_json(parse_json(text)), text);
    EXPECT_EQ(to_json("\xff"), "\"\ufffd\"");
}

TEST(Json, RefusesDamageAndDeepNesting) {
    for (const std::string& text :
         {std::string(), std::string("{\"a\":"), std::string("1 2"), std::string(100000, '[')}) {
        EXPECT_THROW(parse_json(text), Error);
    }
}

TEST(Units, AreShortForPeople) {
    EXPECT_EQ(size_text(1000), "1000 B");
    EXPECT_EQ(size_text(3 * gib / 2), "1.5 GiB");
    EXPECT_EQ(size_text(mib - 1), "1 MiB");
    EXPECT_EQ(duration_text(250ms), "250 ms");
    EXPECT_EQ(duration_text(200s), "3 min 20 s");
    EXPECT_EQ(count_text(1234567), "1,234,567");
    EXPECT_EQ(count_text(999), "999");
}

const Schema schema = {
    {.name = "directory", .kind = OptionKind::path, .required = true},
    {.name = "mode", .kind = OptionKind::choice, .fallback = "off", .choices = {"off", "fast"}},
    {.name = "ports", .kind = OptionKind::count, .many = true, .most = 65535},
    {.name = "rotate", .kind = OptionKind::section, .keys = {{"age", OptionKind::duration, "", "1 min"}}},
    {.name = "extra", .kind = OptionKind::section, .keys = {{"note"}}},
};

Value checked(std::string_view yaml) {
    return apply_schema(schema, parse_yaml(yaml, "f.yaml"), "device 'disk'", "/etc/weir");
}

TEST(Schema, FillsInDefaultsAndChangesNothingTheSecondTime) {
    const Value once = checked("directory: ./my data\nports: 80");
    EXPECT_EQ(to_json(once),
              R"({"directory":"/etc/weir/my data","ports":["80"],"mode":"off","rotate":{"age":"1 min"}})");
    EXPECT_EQ(to_json(apply_schema(schema, once, "", "/elsewhere")), to_json(once));
}

TEST(Schema, StartsAPathFromAFlagAtTheCurrentDirectory) {
    const Value given = parse_flag_value("{directory: out}", "--set");
    EXPECT_EQ(apply_schema(schema, given, "", "/etc/weir")["directory"].as_text(), absolute_path("out", ""));
}

TEST(Schema, NamesThePlaceTheKeyAndTheNearestName) {
    const std::pair<const char*, const char*> cases[] = {
        {"mode: fast\ndirectroy: x",
         "f.yaml:2:1: unknown key 'directroy' in device 'disk' (did you mean 'directory'?)"},
        {"mode: fast", "device 'disk' needs the key 'directory'"},
        {"directory:\nmode: fast", "f.yaml:1:1: the key 'directory' in device 'disk' has no value"},
        {"directory: x\nmode: fsat", "f.yaml:2:7: unknown value 'fsat' (did you mean 'fast'?)"},
        {"directory: x\nports: [1, 65536]", "f.yaml:2:12: expected at most 65535"},
        {"directory: x\nports: [1,000]", "leading zero"},
        {"directory: x\nrotate: {age: 5}", "(key 'age' in 'rotate' of device 'disk')"},
        {"{directory: x, ports: 1,000}", "a comma ends a value"},
        {"{directory:x}", "a space must follow the colon"},
    };
    for (const auto& [yaml, message] : cases) {
        EXPECT_TRUE(refuses([text = yaml] { checked(text); }, message));
    }
}

}  // namespace
}  // namespace weir
