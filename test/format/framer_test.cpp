#include "format/framer.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "core/options/yaml.h"
#include "format/decode/decoder.h"

namespace weir {
namespace {

using namespace format;

using Frames = std::vector<std::string>;

/// The formats here are for text, so that a test's stream can be read.
Format format_of(std::string_view keys) {
    return Format::parse(parse_yaml(fmt::format("{{byte_order: big, {}}}", keys), "test"));
}

/// "<", then the length as one digit.
constexpr std::string_view counted =
    "header: 2, magic: {offset: 0, text: <}, length: {offset: 1, size: 1, add: -48}";
/// The same, and then the stride as one digit.
constexpr std::string_view padded =
    "header: 3, magic: {offset: 0, text: <}, length: {offset: 1, size: 1, add: -48}, "
    "stride: {offset: 2, size: 1, add: -48}";

/// Feeds a framer as a readout does.
class Reader {
public:
    explicit Reader(const Format& format, std::size_t longest = mib)
        : format_(format), longest_(longest), framer_(format, longest) {}
    explicit Reader(std::string_view keys, std::size_t longest = mib) : Reader(format_of(keys), longest) {}

    Reader& feed(std::string_view text, Ending ending, std::size_t room = 100) {
        held += text;
        std::vector<FrameSpan> found(room);
        Framer::Scan scan;
        do {
            // A copy of the exact size, so that a sanitizer sees any read outside it.
            const std::vector<char> data(held.begin(), held.end());
            scan = framer_.scan(std::as_bytes(std::span(data)), ending, found);
            for (const FrameSpan& span : std::span(found).first(scan.frames)) {
                frames.push_back(held.substr(span.offset, span.length));
            }
            if (scan.has_header) {
                headers.push_back(held.substr(0, scan.header));
            }
            skipped += scan.skipped;
            too_large += scan.too_large;
            too_large_bytes += scan.too_large_bytes;
            held.erase(0, scan.consumed);
        } while (scan.frames == room || scan.has_header);
        return *this;
    }

    void restart() {
        const std::uint64_t state = framer_.state();
        const Framer earlier = std::exchange(framer_, Framer(format_, longest_));
        framer_.resume_header(earlier.header().bytes());
        framer_.resume(state);
    }

    Frames frames;
    Frames headers;
    std::size_t skipped = 0;
    std::size_t too_large = 0;
    std::size_t too_large_bytes = 0;
    std::string held;

private:
    Format format_;
    std::size_t longest_;
    Framer framer_;
};

void expect_stream(std::string_view keys, std::string_view stream, const Frames& frames,
                   std::size_t skipped) {
    Reader reader(keys);
    reader.feed(stream, Ending::closed);
    EXPECT_EQ(reader.frames, frames) << stream;
    EXPECT_EQ(reader.skipped, skipped) << stream;
    EXPECT_EQ(reader.held, "") << stream;
}

/// No frames for a malformed datagram.
Frames split(std::string_view keys, std::string_view datagram) {
    std::vector<FrameSpan> found(1);
    const bool good = Framer(format_of(keys), mib).split(text_bytes(datagram), found);
    EXPECT_EQ(good, !found.empty());
    Frames frames;
    for (const FrameSpan& span : found) {
        frames.emplace_back(datagram.substr(span.offset, span.length));
    }
    return frames;
}

TEST(Framer, SkipsWhatIsNoFrame) {
    expect_stream(counted, "xx<4ab<2yy<1<3c", {"<4ab", "<2", "<3c"}, 6);
}

TEST(Framer, SkipsAllThatRemainsWhenTheStreamEndsInsideAFrame) {
    expect_stream(counted, "<3a<9<3b", {"<3a"}, 5);
    expect_stream(counted, "<3a<", {"<3a"}, 1);
}

TEST(Framer, FindsAMagicOfAnyLengthAtAnyOffset) {
    expect_stream("header: 13, magic: {offset: 2, text: abcdefghijk}, length: 14",
                  "..abcdefghijX.12abcdefghijk3..Xbcdefghijk.", {"12abcdefghijk3"}, 28);
}

TEST(Framer, EveryMatchMustHold) {
    expect_stream(
        "header: 2, length: 2, match: [{offset: 0, size: 1, in: [0x31, 0x61]}, "
        "{offset: 0, size: 2, bits: 0..3, equals: 7}]",
        "a7b71718", {"a7", "17"}, 4);
}

TEST(Framer, LengthCountsInUnits) {
    expect_stream("header: 1, length: {offset: 0, size: 1, bits: 0..3, unit: 2, add: 1}", "2abcd01xy",
                  {"2abcd", "0", "1xy"}, 0);
}

TEST(Framer, ALengthMayBeDecimalText) {
    expect_stream("header: 2, length: {offset: 0, size: 2, decimal: true}", "03a03b04cdxx 3e12abcdefghij",
                  {"03a", "03b", "04cd", " 3e", "12abcdefghij"}, 2);
}

TEST(Framer, ALengthThatOverflowsIsNotGood) {
    const std::string stream("\x80\0\0\0\0\0\0\4", 8);
    expect_stream("header: 8, length: {offset: 0, size: 8, unit: 2}", stream, {}, 8);
}

TEST(Framer, PaddingBelongsToNothingAndMayBeAbsentAtTheEnd) {
    expect_stream(padded, "<47a<33<33<59bc.", {"<47a", "<33", "<59bc"}, 0);
    expect_stream("header: 0, length: 2, stride: 3", "ab.cd.ef", {"ab", "cd", "ef"}, 0);
}

TEST(Framer, AStrideBelowTheLengthOrAboveMaxLengthIsNotGood) {
    expect_stream(fmt::format("{}, max_length: 5", padded), "<43a<36...<35..", {"<35"}, 10);
}

TEST(Framer, PaddingEndsAtAGap) {
    EXPECT_EQ(Reader(padded).feed("<39", Ending::closed, 1).feed("<33", Ending::open).frames,
              (Frames{"<39", "<33"}));
}

TEST(Framer, FramesStartAndEndAtWords) {
    expect_stream(fmt::format("{}, word: 2", counted), "x<2x<3a.<4ab", {"<4ab"}, 8);
    expect_stream(fmt::format("{}, word: 3", counted), "x<3xxx<4a<3a<3", {"<3a"}, 11);
}

TEST(Framer, AlignsItsWordsAnewWhereTwoFramesFollowAMagic) {
    const std::string keys = fmt::format("{}, word: 2", counted);
    expect_stream(keys, "<4abx<4cd<2<2", {"<4ab", "<4cd", "<2", "<2"}, 1);
    expect_stream(keys, "x<4cdy<2", {"<2"}, 6);
    // A false header near the end must not take the frames behind it along.
    expect_stream(keys, "x<8y<2", {"<2"}, 4);
    expect_stream("header: 1, magic: {offset: 0, text: <}, length: trailer, trailer: {text: ;}, word: 2",
                  "x<a;;<;", {"<a;;", "<;"}, 1);
}

TEST(Framer, ATrailerEndsAFrame) {
    expect_stream("header: 0, length: trailer, trailer: {text: ';!'}", "a;b;;!;!cd;", {"a;b;;!", ";!"}, 3);
    expect_stream("header: 0, length: trailer, trailer: {text: ';!'}, word: 2", "a;!b;!", {"a;!b;!"}, 0);
    expect_stream("header: 0, length: trailer, trailer: {hex: '30', mask: f0}", "ab1c9", {"ab1", "c9"}, 0);
    expect_stream("header: 0, length: trailer, trailer: {text: '0123456789'}", "a012345678_0123456789",
                  {"a012345678_0123456789"}, 0);
}

TEST(Framer, ATrailerInsideTheHeaderEndsNothing) {
    expect_stream("header: 2, length: trailer, trailer: {text: ;}", ";;;a;b;", {";;;", "a;b;"}, 0);
}

TEST(Framer, AHeaderWithNoTrailerWithinMaxLengthIsNotGood) {
    expect_stream(
        "header: 1, magic: {offset: 0, text: <}, length: trailer, trailer: {text: '>'}, max_length: 4",
        "<abc<ab><abc>", {"<ab>"}, 9);
}

TEST(Framer, WithAnotherLengthTheTrailerIsChecked) {
    expect_stream(fmt::format("{}, trailer: {{text: '>'}}", counted), "<6<3>x<4a>", {"<3>", "<4a>"}, 3);
    expect_stream("header: 0, length: 3, trailer: {text: ;}", "ab;cd;e;fg;hi;", {"ab;", "cd;", "fg;", "hi;"},
                  2);
}

TEST(Framer, HeaderlessDataEndsWhereAReadEnds) {
    Reader reader("header: 0, length: any, word: 2", 5);
    reader.feed("abc", Ending::open)
        .feed("", Ending::open)
        .feed("defghijkl", Ending::open)
        .feed("m", Ending::closed);
    EXPECT_EQ(reader.frames, (Frames{"ab", "cdef", "ghij", "kl"}));
    EXPECT_EQ(reader.skipped, 1U);
}

TEST(Framer, ATransferEndsAFrame) {
    Reader reader("header: 2, magic: {offset: 0, text: <}, length: transfer, max_length: 4");
    reader.feed("<a", Ending::open).feed("b", Ending::transfer).feed("", Ending::transfer);
    reader.feed("<abc", Ending::open).feed("", Ending::transfer);
    reader.feed("<", Ending::transfer).feed("x<d", Ending::transfer);
    reader.feed("<long", Ending::transfer).feed("<cut", Ending::closed);
    EXPECT_EQ(reader.frames, (Frames{"<ab", "<abc", "<d"}));
    EXPECT_EQ(reader.skipped, 11U);
}

TEST(Framer, OtherLengthsIgnoreTheEndOfATransfer) {
    EXPECT_EQ(Reader(counted).feed("<4a", Ending::transfer).feed("b", Ending::open).frames, Frames{"<4ab"});
}

TEST(Framer, CountsFramesThatOnlyTheCallerCannotHold) {
    Reader reader(fmt::format("{}, max_length: 7", counted), 4);
    reader.feed("<5abc<8abcdef<4ab", Ending::open);
    EXPECT_EQ(reader.frames, Frames{"<4ab"});
    EXPECT_EQ(reader.too_large, 1U);
    EXPECT_EQ(reader.too_large_bytes, 5U);
    EXPECT_EQ(reader.skipped, 8U);
    EXPECT_THROW(Reader(counted, 1), UsageError);
}

TEST(Framer, AFrameThatIsTooLargeCountsOnceHoweverItEndsAndIsCut) {
    const std::vector<std::array<std::string_view, 4>> cases = {
        {counted, "<3a", "<9<2x<8yz", "<2"},
        {"header: 1, length: {offset: 0, size: 1, add: -48}", "2a", "9121212ab", "3bc"},
        {"header: 0, length: trailer, trailer: {text: ';!'}", "a;!", "abc;def;ghijk;!", "b;!"},
        {"header: 0, length: trailer, trailer: {text: ';!'}, word: 2", "ab;!", "abcdefg;!h;!", "cd;!"},
        {"header: 1, magic: {offset: 0, text: <}, length: trailer, trailer: {text: ;}", "<;", "<abcdefg<h;",
         "<b;"}};
    for (const auto& [keys, before, large, after] : cases) {
        const std::string stream = fmt::format("{}{}{}", before, large, after);
        for (const std::size_t step : {1, 2, 5, 100}) {
            Reader reader(keys, 5);
            for (std::size_t at = 0; at < stream.size(); at += step) {
                reader.feed(stream.substr(at, step), Ending::open).restart();
            }
            EXPECT_EQ(reader.frames, (Frames{std::string(before), std::string(after)})) << stream;
            EXPECT_EQ(std::tuple(reader.too_large, reader.too_large_bytes, reader.skipped),
                      std::tuple(1U, large.size(), 0U))
                << stream;
        }
    }
    Reader transfers("header: 0, length: transfer", 4);
    transfers.feed("abcdef", Ending::open).feed("gh", Ending::transfer).feed("ij", Ending::transfer);
    EXPECT_EQ(transfers.frames, Frames{"ij"});
    EXPECT_EQ(std::tuple(transfers.too_large, transfers.too_large_bytes, transfers.skipped),
              std::tuple(1U, 8U, 0U));
}

TEST(Framer, TheEndOfAHeaderlessFrameThatOutgrowsMaxLengthIsNoFrame) {
    expect_stream("header: 0, length: trailer, trailer: {text: ;}, max_length: 4", "a;bcdefgh;i;",
                  {"a;", "i;"}, 8);
}

TEST(Framer, ADatagramIsWholeFramesAndNothingMore) {
    EXPECT_EQ(split(counted, "<3a<2"), (Frames{"<3a", "<2"}));
    EXPECT_EQ(split(padded, "<35..<36."), (Frames{"<35", "<36"}));
    EXPECT_EQ(split("header: 0, length: trailer, trailer: {text: ;}", "abc;d;"), (Frames{"abc;", "d;"}));
    for (const char* malformed : {"", "<", "<3a.", ".<3a", "<3a<4b", "<3a<1"}) {
        EXPECT_EQ(split(counted, malformed), Frames()) << malformed;
    }
}

TEST(Framer, CountsDatagramsUpToTheFirstThatIsNotOneFrame) {
    const Framer framer(format_of("header: 1, magic: {offset: 0, text: <}, length: 3, trailer: {text: ;}"),
                        mib);
    for (const std::string odd : {"xa;", "<ab", "<;", "<a;<a;"}) {
        const auto length = static_cast<std::uint32_t>(odd.size());
        const std::array spans{FrameSpan{0, 3}, FrameSpan{3, 3}, FrameSpan{6, length}, FrameSpan{0, 3}};
        const std::string memory = "<a;<b;" + odd;
        EXPECT_EQ(framer.count_whole(text_bytes(memory), spans), 2U) << odd;
        EXPECT_EQ(framer.count_whole(text_bytes(memory), std::span(spans).subspan(2)), 0U) << odd;
    }
}

TEST(Framer, ADatagramMayBeTheFrame) {
    for (const char* kind : {"datagram", "transfer", "any"}) {
        const std::string keys = fmt::format("header: 2, magic: {{offset: 0, text: <}}, length: {}", kind);
        EXPECT_EQ(split(keys, "<a<b"), Frames{"<a<b"});
        EXPECT_EQ(split(keys, "<"), Frames());
        EXPECT_EQ(split(keys, "ab"), Frames());
        EXPECT_EQ(split(keys + ", word: 2", "<ab"), Frames());
        EXPECT_EQ(split(keys + ", max_length: 3", "<abc"), Frames());
        EXPECT_EQ(split(keys + ", trailer: {text: abc}", "<a"), Frames());
    }
    EXPECT_EQ(split("header: 0, length: any", ""), Frames());
}

TEST(Framer, OneFrameHasNoPaddingAndNoSecondFrame) {
    const Framer framer(format_of(padded), mib);
    EXPECT_TRUE(framer.is_frame(text_bytes("<46a")));
    for (const char* other : {"", "<46", "<46a..", "<33<33", "x33"}) {
        EXPECT_FALSE(framer.is_frame(text_bytes(other))) << other;
    }
}

/// Expects the same result from the whole stream, and from single bytes with a new framer for each.
void expect_in_any_cut(std::string_view keys, std::string_view stream, const Frames& headers,
                       const Frames& frames, std::size_t skipped) {
    Reader whole(keys);
    whole.feed(stream, Ending::closed);
    Reader cut(keys);
    for (const char letter : stream) {
        cut.feed({&letter, 1}, Ending::open, 1).restart();
    }
    cut.feed("", Ending::closed, 1);
    for (const Reader* reader : {&whole, &cut}) {
        EXPECT_EQ(reader->headers, headers) << stream;
        EXPECT_EQ(reader->frames, frames) << stream;
        EXPECT_EQ(reader->skipped, skipped) << stream;
    }
}

/// A digit, and that many more bytes.
constexpr std::string_view laid_out = "header: 0, length: layout, layout: [{decimal: n, size: 1}, {skip: n}]";
/// The stream starts with "H" and the length of its frames.
constexpr std::string_view headed =
    "stream_header: [{text: H}, {decimal: n, size: 1}], header: 1, length: layout, layout: [{seek: n}]";

TEST(Framer, AFrameEndsWhereItsLayoutDoes) {
    expect_in_any_cut(laid_out, "2ab01c", {}, {"2ab", "0", "1c"}, 0);
    EXPECT_EQ(split(laid_out, "2ab1c"), (Frames{"2ab", "1c"}));
    EXPECT_EQ(split(laid_out, "2ab2c"), Frames());
    expect_in_any_cut("header: 0, length: layout, layout: [{skip: 0}]", "abc", {}, {}, 3);
}

TEST(Framer, AfterDamageALayoutWithoutAMagicNeedsTwoFramesInARow) {
    expect_in_any_cut(laid_out, "1ax1yz2bc1d", {}, {"1a", "2bc", "1d"}, 4);
    expect_in_any_cut(laid_out, "1a9x1b1c", {}, {"1a", "1b", "1c"}, 2);
}

TEST(Framer, CountsALayoutsFrameThatOnlyTheCallerCannotHold) {
    Reader reader(laid_out, 6);
    reader.feed("1a9xxxxxxxxx1b1c", Ending::closed);
    EXPECT_EQ(reader.frames, (Frames{"1a", "1b", "1c"}));
    EXPECT_EQ(std::tuple(reader.too_large, reader.too_large_bytes, reader.skipped), std::tuple(1U, 10U, 0U));
}

TEST(Framer, ALayoutFindsTheSameFramesInGarbageHoweverItIsCut) {
    std::mt19937 random(1);
    for (const char* keys :
         {"header: 0, layout: [{decimal: n, size: 1}, {skip: n}]",
          "header: 1, word: 2, magic: {offset: 0, text: <}, layout: [{decimal: n, size: 1}, {skip: n}]",
          "header: 1, max_length: 7, trailer: {text: ;}, layout: [{while: ahead(0) != 60, do: [{skip: 1}]}]",
          "header: 1, match: {offset: 0, size: 1, in: [50, 60]}, layout: [{skip_past: ;}]"}) {
        const Format format = format_of(fmt::format("length: layout, {}", keys));
        for (std::size_t round = 0; round < 200; ++round) {
            std::string stream(random() % 60, ' ');
            std::ranges::generate(stream, [&random] { return "<<;0228x"[random() % 8]; });
            const std::size_t longest = 4 + round % 20;
            Reader whole(format, longest);
            whole.feed(stream, Ending::closed);
            Reader cut(format, longest);
            for (std::size_t at = 0, size = 0; at < stream.size(); at += size) {
                size = 1 + random() % 4;
                cut.feed(stream.substr(at, size), Ending::open, 1).restart();
                ASSERT_LT(cut.held.size(), longest) << keys << ": " << stream;
            }
            cut.feed("", Ending::closed, 1);
            ASSERT_EQ(std::tie(whole.frames, whole.skipped, whole.too_large, whole.too_large_bytes),
                      std::tie(cut.frames, cut.skipped, cut.too_large, cut.too_large_bytes))
                << keys << ", " << longest << ": " << stream;
        }
    }
}

TEST(Framer, GarbageThatALayoutLoopsOverTakesLinearTime) {
    Reader reader("header: 0, length: layout, layout: [{skip_past: ;}, {text: '!'}]");
    reader.feed(std::string(3 * mib, 'x') + ";?", Ending::open).feed(std::string(2 * mib, ';'), Ending::open);
    reader.feed("!a;!b;!", Ending::closed);
    EXPECT_EQ(reader.frames, (Frames{";!", "a;!", "b;!"}));
}

TEST(Framer, ReadsTheHeaderOfEachStream) {
    expect_in_any_cut(headed, "H3abcdef", {"H3"}, {"abc", "def"}, 0);
    Reader reader(headed);
    reader.feed("H3abcd", Ending::closed).feed("H2abcd", Ending::closed);
    EXPECT_EQ(reader.frames, (Frames{"abc", "ab", "cd"}));
}

TEST(Framer, WordsStartAtTheEndOfAHeaderWhichMayBeEmpty) {
    const std::string_view keys =
        "stream_header: [{while: \"next('%')\", do: [{skip_past: ;}]}], header: 0, word: 2, length: 2";
    expect_in_any_cut(keys, "%a;%;abcd", {"%a;%;"}, {"ab", "cd"}, 0);
    expect_in_any_cut(keys, "ab%;", {""}, {"ab", "%;"}, 0);
    const std::string endless = "%" + std::string(longest_stream_header, 'x') + ";abcd";
    expect_stream(keys, endless, {}, endless.size());
}

TEST(Framer, WithoutItsHeaderAStreamHasFramesOnlyIfAMagicMarksThem) {
    expect_in_any_cut("stream_header: [{text: HEAD}], header: 0, length: 2", "HEAPabcd", {}, {}, 8);
    expect_in_any_cut(fmt::format("stream_header: [{{text: HEAD}}], {}", counted), "HEAP<3a<2", {},
                      {"<3a", "<2"}, 4);
    expect_in_any_cut(headed, "H", {}, {}, 1);
    EXPECT_EQ(split(headed, "H2ab"), Frames());
}

TEST(Framer, DoesNotSearchTheSameBytesAgainWhenMoreArrive) {
    // Breaks the contract on purpose: only a second search could find a trailer planted afterwards.
    Framer framer(format_of("header: 0, length: trailer, trailer: {text: ;}"), mib);
    std::array<FrameSpan, 4> found{};
    EXPECT_EQ(framer.scan(text_bytes("abcd"), Ending::open, found).consumed, 0U);
    EXPECT_EQ(framer.scan(text_bytes("a;cde;"), Ending::open, found).frames, 1U);
    EXPECT_EQ(found[0].length, 6U);
}

/// A random format over a few characters, and the framing rule spelt out one position at a time.
struct Model {
    explicit Model(std::mt19937& random)
        : length(random() % 3),
          magic(random() % 2 == 0),
          trailer(length == 2 || random() % 3 == 0),
          masked(random() % 2 == 0),
          stride(random() % 3 == 0),
          word(1 + random() % 3),
          max_length(6 + random() % 20) {}

    std::string keys() const {
        const std::array lengths = {"6", "{offset: 0, size: 1, bits: 0..3}", "trailer"};
        return fmt::format("header: 3, length: {}, word: {}, max_length: {}{}{}{}", lengths.at(length), word,
                           max_length, magic ? ", magic: {offset: 1, text: '6'}" : "",
                           !trailer ? ""
                           : masked ? ", trailer: {hex: '0802', mask: '0802'}"
                                    : ", trailer: {text: '96'}",
                           stride ? ", stride: {offset: 2, size: 1, bits: 0..3}" : "");
    }

    bool trailer_ends(std::string_view frame) const {
        return masked ? (frame[frame.size() - 2] & 8) != 0 && (frame.back() & 2) != 0 : frame.ends_with("96");
    }

    /// More than `rest` has if the stream ends first.
    std::size_t length_of(std::string_view rest) const {
        if (length != 2) {
            return length == 0 ? 6 : rest[0] - '0';
        }
        std::size_t end = round_up(5, word);
        while (end <= rest.size() && !trailer_ends(rest.substr(0, end))) {
            end += word;
        }
        return end;
    }

    /// The length of the frame at the start of `rest`, 0 if there is none, or SIZE_MAX if the stream ends
    /// first.
    std::size_t frame_at(std::string_view rest) const {
        const std::size_t size = length_of(rest);
        const std::size_t step = step_of(rest);
        const bool marked = !magic || rest[1] == '6';
        const bool good =
            marked && 3 <= size && size <= step && step <= max_length && size % word == 0 && step % word == 0;
        if (size > rest.size() && (good || (marked && length == 2 && rest.size() < longest()))) {
            return SIZE_MAX;
        }
        return good && (!trailer || trailer_ends(rest.substr(0, size))) ? size : 0;
    }

    std::size_t step_of(std::string_view rest) const { return stride ? rest[2] - '0' : length_of(rest); }

    /// Whether a second header follows, where a reader that holds `max_length` bytes can see that.
    bool is_followed(std::string_view rest) const {
        const std::size_t both = step_of(rest) + round_up(3, word);
        return both > max_length || (both <= rest.size() && rest[step_of(rest) + 1] == '6');
    }

    std::pair<Frames, std::size_t> frame(std::string_view rest) const {
        Frames frames;
        std::size_t skipped = 0;
        std::size_t slip = 0;
        while (rest.size() >= round_up(3, word)) {
            const std::size_t size = frame_at(rest);
            const bool aligned = slip % word == 0;
            if (size == SIZE_MAX && aligned) {
                break;
            }
            std::size_t step = magic ? 1 : word;
            if (size != 0 && size != SIZE_MAX && (aligned || is_followed(rest))) {
                frames.emplace_back(rest.substr(0, size));
                step = step_of(rest);
                slip = 0;
            } else {
                const bool endless = !magic && length == 2 && length_of(rest) > longest();
                step = endless ? std::min(rest.size(), length_of(rest)) : step;
                skipped += step;
                slip += step;
            }
            rest.remove_prefix(std::min(rest.size(), step));
        }
        return {frames, skipped + rest.size()};
    }

    std::size_t longest() const { return stride ? std::min<std::size_t>(max_length, 15) : max_length; }

    std::size_t length;
    bool magic, trailer, masked, stride;
    std::size_t word, max_length;
};

TEST(Framer, FollowsTheRuleHoweverTheStreamIsCut) {
    std::size_t frames_seen = 0;
    for (unsigned seed = 0; seed < 600; ++seed) {
        std::mt19937 random(seed);
        const Model model(random);
        SCOPED_TRACE(fmt::format("seed {}: {}", seed, model.keys()));
        std::string stream;
        while (stream.size() < 600) {
            // Runs of like frames, between stretches that hold frames only by chance.
            for (auto run = random() % 8 == 0 ? random() % 40 : 0; run != 0; --run) {
                stream += "666096";
            }
            for (auto noise = random() % 30; noise != 0; --noise) {
                stream += "0346669"[random() % 7];
            }
        }
        const auto [frames, skipped] = model.frame(stream);
        frames_seen += frames.size();
        const Format format = format_of(model.keys());
        for (const std::size_t most : {2, 9, 100, 100000}) {
            Reader reader(format, model.max_length);
            for (std::size_t at = 0; at < stream.size();) {
                const std::size_t size = random() % most;
                reader.feed(stream.substr(at, size), Ending::open, 1 + random() % most % 80);
                ASSERT_LT(reader.held.size(), model.max_length);
                at += size;
                if (random() % 4 == 0) {
                    reader.restart();
                }
            }
            reader.feed("", Ending::closed);
            ASSERT_EQ(reader.frames, frames);
            ASSERT_EQ(reader.skipped, skipped);
        }
    }
    EXPECT_GT(frames_seen, 10000U);
}

TEST(Framer, LosesOnlyTheDamagedFrames) {
    const Format format =
        Format::parse(parse_yaml("{preset: sim, trailer: {text: DONE}, max_length: 256}", "test"));
    for (unsigned seed = 0; seed < 100; ++seed) {
        std::mt19937 random(seed);
        const auto letters = [&](std::size_t size) {
            std::string text(size, ' ');
            std::ranges::generate(text, [&] { return static_cast<char>('a' + random() % 26); });
            return text;
        };
        std::string stream;
        Frames whole;
        std::size_t damaged = 0;
        for (int index = 0; index < 100; ++index) {
            // Lengths are multiples of 8, and damage keeps a wrong one from meeting a later trailer.
            const auto size = static_cast<std::uint32_t>(40 + 8 * (random() % 10));
            std::string frame =
                "WEIR" + std::string(bytes_text(bytes_of(size))) + letters(size - 12) + "DONE";
            const std::array damages = {frame.substr(1 + random() % (size - 1)), letters(1 + random() % 300),
                                        frame.substr(0, 8 * (1 + random() % 4) + 1),
                                        "WEIR\xff" + frame.substr(5)};
            if (index % 8 == 0) {
                const std::string& damage = damages.at(random() % damages.size());
                stream += damage;
                damaged += damage.size();
            } else {
                stream += frame;
                whole.push_back(frame);
            }
        }
        // The stream must not end within the reach of a wrong length.
        stream += letters(256);
        Reader reader(format);
        for (std::size_t at = 0, size = 0; at < stream.size(); at += size) {
            size = random() % 200;
            reader.feed(stream.substr(at, size), Ending::open);
        }
        reader.feed("", Ending::closed);
        ASSERT_EQ(reader.frames, whole) << seed;
        ASSERT_EQ(reader.skipped, damaged + 256) << seed;
    }
}

}  // namespace
}  // namespace weir
