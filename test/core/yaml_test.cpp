#include "core/options/yaml.h"

#include <gtest/gtest.h>

#include <random>

#include "support/refusal.h"

namespace weir {
namespace {

std::string json(std::string_view yaml) {
    return to_json(parse_yaml(yaml, "f"));
}

::testing::AssertionResult refused(std::string_view yaml, std::string_view part) {
    return test::refuses([yaml] { parse_yaml(yaml, "f"); }, part);
}

TEST(Yaml, GivesOneTreeForEveryLayout) {
    for (const char* text : {
             "a:\n  b: x y\n  c: [1, 2]\n",
             "a:\r\n  b: x y\r\n  c:\r\n  - 1\r\n  - '2'",
             "a:\r  b: x y\r  c: [1, 2]\r",
             "\ufeff%YAML 1.2\n---\n# caf\xe9\na:\n  b: x y # note\n  c: [1, 2,]\n...\n",
             "---\na: {b: !!str x y, c: [!!int 1, 2]}\n---\n",
             "a:\t\n  b:\tx y\t\n\t\n\t# note\n  c: [1,\n\t2]\t# note\n",
             "a:\n  b: \u00a0x y\u00a0\n  c: [1,\u00a02]\n",
             "a:\n  b: >-\n    x\n    y\n  c: [1, 2]\n",
             "{\n\t\"a\": {\n\t\t\"b\": \"x y\",\n\t\t\"c\": [\n\t\t\t1,\n\t\t\t2\n\t\t]\n\t}\n}",
             R"({"a":{"b":"x\u0020y","c":[1,2]}})",
             "{ \"a\" :\n{ \"b\"\t: \"x y\"\n, \"c\" : [ 1 , 2 ] } }",
         }) {
        EXPECT_EQ(json(text), R"({"a":{"b":"x y","c":["1","2"]}})") << text;
    }
}

TEST(Yaml, ReadsJsonEscapes) {
    EXPECT_EQ(json(R"({"a": "\u00e9\/\ud83d\ude00", "b": "\\ud83d\\ude00"})"),
              R"({"a":"é/😀","b":"\\ud83d\\ude00"})");
    EXPECT_EQ(json(R"(a: "\u00a0\xe9")"), "{\"a\":\"\u00a0é\"}");
}

TEST(Yaml, LeavesWordsAsText) {
    EXPECT_EQ(json("no: off\nnull: 010\nempty:\nquoted: 'null'\nit: 'it''s'"),
              R"({"no":"off","null":"010","empty":null,"quoted":"null","it":"it's"})");
}

TEST(Yaml, MergesWithOwnKeysFirstAndThenInOrder) {
    const Value value = parse_yaml(
        "a: &a {x: 1, y: 1}\nb: &b {<<: *a, y: 2, z: 2}\nc: {x: 3, <<: [*b, {z: 4, w: 4}]}\nd: {'<<': 5}",
        "f");
    EXPECT_EQ(to_json(value["c"]), R"({"x":"3","y":"2","z":"2","w":"4"})");
    EXPECT_EQ(to_json(value["d"]), R"({"<<":"5"})");
}

TEST(Yaml, AnEmptyFileIsNull) {
    for (const char* text : {"", "\n", "# nothing\n", "---\n", "\ufeff"}) {
        EXPECT_EQ(json(text), "null");
    }
}

TEST(Yaml, RefusesWithThePlace) {
    EXPECT_TRUE(refused("a: 1\nb: 2\n'a': 3", "f:3:1: repeated key 'a', first given on line 1"));
    EXPECT_TRUE(refused("a:\n\tb: 1", "f:2:1: a tab"));
    EXPECT_TRUE(refused("a:\n  b: 1\n\tc: 1", "f:3:1: a tab"));
    EXPECT_TRUE(refused("a:\n  b: 1\n  \tc: 1", "f:3:3: a tab"));
    EXPECT_TRUE(refused("a:\n  b: {c: 1}\n\td: 1", "f:3:1: a tab"));
    EXPECT_TRUE(refused("a:\n\t- {b: 1}", "f:2:1: a tab"));
    EXPECT_TRUE(refused("a:\n\u00a0\u00a0b: 1", "f:2:1: a no-break space"));
    EXPECT_TRUE(refused("a: 1\n---\nb: 2", "f:3:1: a second YAML document"));
    EXPECT_TRUE(refused("a: &a [1, *a]", "f:1:11: this alias stands inside its own anchor"));
    EXPECT_TRUE(refused("a: *b", "f:1:4:"));
    EXPECT_TRUE(refused("a: \"x\nb: 2\n", "f:1:4: invalid YAML: this quote is never closed"));
    EXPECT_TRUE(refused("a: &q !!str 'x\nb: 2\n", "quote is never closed"));
    EXPECT_TRUE(refused("a: {b: 1\nc: 2\n", "line 1 is not closed"));
    EXPECT_TRUE(refused("a: !include b.yaml", "'!include' is not supported"));
    EXPECT_TRUE(refused("if: ! ready", "write `not`"));
    EXPECT_TRUE(refused("if: !(a & 2) && b", "write `not`"));
    EXPECT_TRUE(refused("row: {a: b[3]}", "such as x[3] in quotes"));
    EXPECT_TRUE(refused("a: caf\xe9", "f:1:4: 'caf\ufffd' is not valid UTF-8"));
    EXPECT_TRUE(refused("a: 1\n\x04\nb: 2", "f:2:1: this is not YAML text"));
    EXPECT_TRUE(refused("[a]: 1", "name of a key"));
    EXPECT_TRUE(refused("<<: 1", "'<<' takes a map"));
    EXPECT_TRUE(refused("```yaml\na: 1\n```", "f:1:1: a Markdown code fence"));
    EXPECT_TRUE(refused("// note\n{\n  \"a\": 1\n}", "f:1:1: a comment starts with #"));
    EXPECT_TRUE(refused("a:\u00a01\nb: 2", "f:1:3: a no-break space follows"));
    EXPECT_TRUE(refused(",", "invalid YAML"));
}

TEST(Yaml, NestsSixtyFourLevelsAndNoMore) {
    const auto nest = [](std::size_t depth, const char* inside) {
        return std::string(depth, '[') + inside + std::string(depth, ']');
    };
    EXPECT_NO_THROW(json(nest(64, "x")));
    EXPECT_TRUE(refused(nest(65, "x"), "64 levels"));
    EXPECT_TRUE(refused("- &a " + nest(40, "x") + "\n- " + nest(40, "*a"), "64 levels"));
}

TEST(Yaml, DamagedTextIsReadOrRefusedAndNothingElse) {
    const std::string good =
        "a: &a {b: [1, 'x'], c: \"y\"}\nd:\n  - <<: *a\n    e: |\n      text\n  - ? f\n    : ~\n";
    const std::string_view marks = "[]{}:,-?&*!|>'\"#%\t\n a\\";
    std::mt19937 random(2);
    int read = 0;
    for (int i = 0; i < 3000; ++i) {
        std::string text = good.substr(0, good.size() - random() % 30);
        for (unsigned n = random() % 4; n != 0; --n) {
            text[random() % text.size()] = marks[random() % marks.size()];
        }
        try {
            const std::string once = json(text);
            EXPECT_EQ(json(once), once) << text;
            ++read;
        } catch (const UsageError& error) {
            EXPECT_TRUE(std::string_view(error.what()).starts_with("f:")) << text;
        }
    }
    EXPECT_GT(read, 100);
}

}  // namespace
}  // namespace weir
