#include <gtest/gtest.h>

#include <algorithm>

#include "core/options/yaml.h"
#include "drivers/dpdk/dpdk.h"
#include "drivers/dpdk/settings.h"

namespace weir {
namespace {

using namespace drivers;

using Texts = std::vector<std::string>;

/// Spaces are for the reader.
std::string from_hex(std::string text) {
    std::erase(text, ' ');
    std::string bytes;
    for (std::size_t at = 0; at < text.size(); at += 2) {
        bytes += static_cast<char>(std::stoi(text.substr(at, 2), nullptr, 16));
    }
    return bytes;
}

std::string padded(const std::string& hex) {
    std::string frame = from_hex(hex);
    frame.resize(ArpIgmpResponder::frame_size);
    return frame;
}

const std::string asks_for_us = "0806 0001 0800 0604 0001 020000000001 0a000001 000000000000 0a000003";
const std::string from_board = "ffffffffffff 020000000001 ";

class StationTest : public testing::Test {
protected:
    ArpIgmpResponder::Verdict receive(const std::string& hex) {
        return responder_.receive(text_bytes(from_hex(hex)), 0, time_);
    }

    void query(const std::string& length, const std::string& message) {
        receive("01005e000001 020000000001 0800 4500" + length + "0000 0000 0102 0000 0a000001 e0000001" +
                message);
    }

    Texts sent() { return std::exchange(sent_, {}); }

    Instant time_{1h};
    Texts sent_;
    ArpIgmpResponder responder_{{2, 0, 0, 0, 0, 3},
                                {.ip = Ipv4Address{10, 0, 0, 3}, .groups = {{239, 129, 2, 3}}},
                                [this](ByteView frame) { sent_.emplace_back(bytes_text(frame)); }};
};

TEST_F(StationTest, AnswersArpOnTheVlanOfTheRequest) {
    receive(from_board + "8100 2007" + asks_for_us);
    EXPECT_EQ(sent(), Texts{padded("020000000001 020000000003 8100 0007 0806 0001 0800 0604 0002"
                                   "020000000003 0a000003 020000000001 0a000001")});
}

TEST_F(StationTest, AnswersNoRequestThatIsCutShortOrForAnotherHost) {
    const std::string whole = from_hex(from_board + asks_for_us);
    for (std::size_t size = 0; size < whole.size(); ++size) {
        EXPECT_NE(responder_.receive(text_bytes(whole).first(size), 0, time_),
                  ArpIgmpResponder::Verdict::ours);
    }
    receive(from_board + "0806 0001 0800 0604 0001 020000000001 0a000001 000000000000 0a000004");
    EXPECT_EQ(sent(), Texts{});
}

TEST_F(StationTest, NotesAnotherHostWithItsAddress) {
    receive(from_board + "0806 0001 0800 0604 0001 020000000001 0a000003 000000000000 0a000003");
    EXPECT_EQ(responder_.rival(), (MacAddress{2, 0, 0, 0, 0, 1}));
}

TEST_F(StationTest, AnnouncesAndJoinsTwiceAndThenOnlyRefreshes) {
    const Texts joining{
        padded(
            "ffffffffffff 020000000003 0806 0001 0800 0604 0001 020000000003 0a000003 000000000000 0a000003"),
        padded("01005e000016 020000000003 0800 46c0 0028 0000 4000 0102 f9f6 0a000003 e0000016 9404 0000"
               "2200 e879 0000 0001 0400 0000 ef810203")};
    responder_.join(time_);
    EXPECT_EQ(sent(), joining);
    responder_.tick(time_ + 1s);
    EXPECT_EQ(sent(), joining);
    responder_.tick(time_ + 2s);
    EXPECT_EQ(sent(), Texts{joining[0]});
    responder_.tick(time_ + 31s);
    EXPECT_EQ(sent().at(1).at(46), 2);
}

TEST_F(StationTest, AnswersAQueryInTheQueriersVersionUntilThatHasGone) {
    query("001c", "1164 0000 00000000");
    EXPECT_EQ(sent(), Texts{padded("01005e010203 020000000003 0800 46c0 0020 0000 4000 0102 e890 0a000003"
                                   "ef810203 9404 0000 1600 f87a ef810203")});
    responder_.tick(time_ + 261s);
    query("0020", "1164 0000 ef810203 0000 0000");
    EXPECT_EQ(sent().at(0).at(38), 0x22);
    query("0020", "1164 0000 ef810204 0000 0000");
    EXPECT_EQ(sent(), Texts{});
}

std::string eal_line(const std::string& options, bool huge_pages) {
    const DpdkSettings settings(apply_schema(dpdk_driver().schema, parse_yaml(options, "test"), "test", ""));
    std::string line;
    for (const std::string& argument : settings.eal_arguments(5, huge_pages)) {
        line += argument + " ";
    }
    return line;
}

TEST(DpdkArguments, TakeOnlyTheNamedNicAndLeaveNoFiles) {
    EXPECT_EQ(eal_line("{nic: '3B:00.1'}", true),
              "weir --log-level=notice --lcores=0@5 --no-telemetry --in-memory --allow=0000:3b:00.1 ");
}

TEST(DpdkArguments, AddNothingThatTheUserHasSettled) {
    EXPECT_EQ(eal_line("{eal: ['-l 2 --no-huge', -m64, --no-shconf, --telemetry, -a, '3b:00.0,x=1']}", true),
              "weir --log-level=notice -l 2 --no-huge -m64 --no-shconf --telemetry -a 3b:00.0,x=1 ");
}

}  // namespace
}  // namespace weir
