#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "support/counted_board.h"

namespace weir {
namespace {

using Board = CountedBoard;

TEST(Counting, TellsLossRepeatsDisorderAndResetsApart) {
    EXPECT_EQ(Board(bits32).count({1, 2, 5, 3, 3, 6}).end(), (Counts{1, 1, 1, 0}));
    EXPECT_EQ(Board(bits32).count({7, 8, 11, 9, 9, 12}).end(), (Counts{1, 1, 1, 0}));
    EXPECT_EQ(Board(bits32).count({100, 101, 102, 0, 1}).end(), (Counts{0, 0, 0, 1}));
    EXPECT_EQ(Board(bits32).count({0, 1, 2, 0, 1, 2}).end(), (Counts{0, 3, 0, 0}));
    EXPECT_EQ(Board(bits4).count({14, 15, 9, 10}).end(), (Counts{9, 0, 0, 0}));
}

TEST(Counting, CountsAcrossTheWrap) {
    EXPECT_EQ(Board(bits32).count({UINT32_MAX - 1, 1, UINT32_MAX, 1}).end(), (Counts{1, 1, 1, 0}));
    EXPECT_EQ(Board(bits64).count({UINT64_MAX - 1, 1, UINT64_MAX, 1}).end(), (Counts{1, 1, 1, 0}));
    EXPECT_EQ(Board("sequence: {offset: 0, size: 2, step: 16, modulus: 1024}").count({992, 16, 0}).end(),
              (Counts{1, 0, 1, 0}));
}

TEST(Counting, HalfTheModulusAheadIsAReset) {
    EXPECT_EQ(Board(bits64).count({UINT64_MAX, INT64_MAX}).end(), (Counts{INT64_MAX, 0, 0, 0}));
    EXPECT_EQ(Board(bits64).count({UINT64_MAX, 1ULL << 63U}).end(), (Counts{0, 0, 0, 1}));
}

TEST(Counting, ACounterOffItsStepHasRestarted) {
    EXPECT_EQ(Board("sequence: {offset: 0, size: 1, step: 4}").count({0, 4, 9, 13}).end(),
              (Counts{0, 0, 0, 1}));
}

TEST(Counting, CoarseAndFineMakeOneCounter) {
    Board board("sequence: {coarse: {offset: 8, size: 2}, fine: {offset: 0, size: 1}, factor: 100}");
    EXPECT_EQ(board.send({{98, 65535}, {99, 65535}, {0, 0}, {2, 1}}).end(), (Counts{101, 0, 0, 0}));
    EXPECT_EQ(board.counts().first_sequence, 6553598U);

    Board wide("sequence: {coarse: {offset: 8, size: 8}, fine: {offset: 0, size: 1}, factor: 128}");
    EXPECT_EQ(wide.send({{127, UINT64_MAX}, {1, 0}}).end(), (Counts{1, 0, 0, 0}));
}

TEST(Counting, WildCountersDoNotWrapTheMissingCount) {
    Board board(bits64);
    for (std::uint64_t jump = 0; jump < 12; ++jump) {
        board.run((jump << 62U) + 100, (jump << 62U) + 140);
    }
    EXPECT_EQ(board.end()[0], UINT64_MAX);
}

TEST(Counting, TheSameNumberWithOtherContentsIsARestart) {
    for (const std::uint64_t length : {1, 2, 3, 10, 33, 500}) {
        EXPECT_EQ(Board(bits32).run(0, length, 1).run(0, length, 2).run(0, length + 5, 3).end(),
                  (Counts{0, 0, 0, 2}))
            << length;
    }
    EXPECT_EQ(Board(bits32).run(1, 501).run(1, 40, 1).run(50, 501, 1).run(1, 501, 2).end(),
              (Counts{10, 0, 0, 2}));
    EXPECT_EQ(Board(bits16).run(59000, 60000).run(0, 100).end(), (Counts{0, 0, 0, 1}));
    EXPECT_EQ(Board(bits4, microseconds).run(0, 100).run(0, 100, 1).end(), (Counts{0, 0, 0, 1}));
}

TEST(Counting, ABurstThatComesTwiceIsARepeatHoweverOld) {
    EXPECT_EQ(Board(bits32).run(0, 100).run(90, 200).end(), (Counts{0, 10, 0, 0}));
    EXPECT_EQ(Board(bits4, microseconds).run(0, 100).run(60, 200).end(), (Counts{0, 40, 0, 0}));
    EXPECT_EQ(Board(bits32).run(0, 9000).run(100, 110).run(9000, 9100).end(), (Counts{0, 10, 0, 0}));
    EXPECT_EQ(Board(bits32).run(0, 9000).run(100, 400).run(9000, 9100).end(), (Counts{0, 300, 0, 0}));
}

TEST(Counting, ALateOrEarlyFrameChangesNothingElse) {
    EXPECT_EQ(Board(bits32).count({1, 0}).run(2, 100).end(), (Counts{0, 0, 1, 0}));
    EXPECT_EQ(Board(bits32).run(0, 5).run(6, 9000).run(5, 6).run(9000, 9100).end(), (Counts{0, 0, 1, 0}));
    EXPECT_EQ(Board(bits32).run(0, 5).run(6, 9000).run(5, 6).end(), (Counts{0, 0, 1, 0}));
    EXPECT_EQ(Board(bits32).run(0, 50).run(700, 701).run(50, 700).run(701, 800).end(), (Counts{0, 0, 1, 0}));
    EXPECT_EQ(Board(bits32).run(0, 499).run(0, 3, 1).run(499, 500).run(3, 100, 1).end(),
              (Counts{0, 0, 1, 1}));
}

TEST(Counting, AGarbledCounterChangesNothing) {
    for (const std::string_view clock : {std::string_view("time: null"), microseconds}) {
        for (std::uint64_t bit = 0; bit < 32; ++bit) {
            for (const std::uint64_t at : {500, 1023, 1990}) {
                Board board(bits32, clock);
                board.run(0, at).send({{.counter = at ^ 1U << bit, .time = 1000 * at, .payload = {1}}});
                EXPECT_EQ(board.run(at + 1, 2000).end(), Counts{})
                    << clock << ", bit " << bit << " at " << at;
                EXPECT_TRUE(board.gaps.empty());
            }
        }
    }
    EXPECT_EQ(Board(bits32).count({1U << 30U}).run(1, 100).end(), Counts{});
    EXPECT_EQ(Board(bits32).run(0, 50).run((1U << 20U) + 50, (1U << 20U) + 60).run(60, 100).end(), Counts{});
}

TEST(Counting, ACounterThatIsGarbledToBeforeTheFirstOpensNoGap) {
    EXPECT_EQ(Board(bits32).count({5000, 4993}).run(5002, 5100).end(), Counts{});
    EXPECT_EQ(Board(bits32).count({5000, 5001, 4994}).run(5003, 5100).end(), Counts{});
}

TEST(Counting, SeveralFramesFromFarAheadAreTakenBack) {
    for (const std::string_view clock : {std::string_view("time: null"), microseconds}) {
        EXPECT_EQ(Board(bits32, clock).run(0, 100).run(90000, 90003).run(100, 200).end(), Counts{});
        EXPECT_EQ(Board(bits32, clock).run(0, 100).count({90000, 100, 90001}).run(101, 200).end(), Counts{});
        EXPECT_EQ(Board(bits32, clock).run(0, 100).run(3000, 3003).run(100, 3000).run(3003, 3100).end(),
                  (Counts{0, 0, 3, 0}));
    }
}

TEST(Counting, FramesThatFillManyOldGapsAreLate) {
    Board board(bits32);
    std::vector<std::uint64_t> late;
    for (std::uint64_t first = 0; first < 9000; first += 100) {
        board.run(first, first + 5).run(first + 6, first + 100);
        late.push_back(first + 5);
    }
    EXPECT_EQ(board.count(late).run(9000, 9100).end(), (Counts{0, 0, 90, 0}));
}

TEST(Counting, DeeplyShuffledFramesLoseOnlyWhatWasLost) {
    for (const std::size_t depth : {30, 100, 300, 1000}) {
        std::vector<std::uint64_t> numbers;
        for (std::uint64_t number = 0; number < 3158; ++number) {
            if (number % 20 != 10) {
                numbers.push_back(number);
            }
        }
        std::mt19937_64 random(depth);
        for (std::size_t at = 0; at < numbers.size(); at += depth) {
            std::ranges::shuffle(std::span(numbers).subspan(at, depth), random);
        }
        const Counts counts = Board(bits32).count(numbers).end();
        EXPECT_EQ(counts, (Counts{158, 0, counts[2], 0})) << depth;
    }
}

TEST(Counting, AFirstBurstThatComesLateIsNoRepeat) {
    EXPECT_EQ(Board(bits32).run(100, 6000).run(0, 100).run(6000, 6100).end(), (Counts{0, 0, 100, 0}));
}

TEST(Counting, AnExactClockShowsWholeLapsFromTheFirstFrameOn) {
    for (const std::uint64_t at : {1, 3, 8, 80}) {
        EXPECT_EQ(Board(bits4, microseconds).run(0, at).run(at + 32, 300).end(), (Counts{32, 0, 0, 0})) << at;
    }
    EXPECT_EQ(Board(bits16, microseconds).run(0, 20).run(20 + 65536, 65600).end(), (Counts{65536, 0, 0, 0}));
}

TEST(Counting, AtTheEndAJumpStandsUnlessTheClockContradictsIt) {
    EXPECT_EQ(Board(bits32).run(0, 100).run(5000, 5001).end(), (Counts{4900, 0, 0, 0}));
    EXPECT_EQ(Board(bits32, microseconds).run(0, 100).run(5000, 5001).end(), (Counts{4900, 0, 0, 0}));
    EXPECT_EQ(Board(bits32, microseconds).run(0, 100).send({{.counter = 5000, .time = 100'000}}).end(),
              Counts{});
}

TEST(Counting, FourBitsWithoutAClockMeasureFifteenFramesThatDiffer) {
    for (std::uint64_t lost = 0; lost <= 16; ++lost) {
        EXPECT_EQ(Board(bits4).run(0, 40).run(40 + lost, 100).end(), (Counts{lost % 16, 0, 0, 0})) << lost;
    }
}

TEST(Counting, ASteadyClockShowsTheWrapsOfTheCounter) {
    for (const std::uint64_t lost : {11, 12, 15, 16, 17, 32, 1000, 1024}) {
        EXPECT_EQ(Board(bits4, microseconds).run(0, 80).run(80 + lost, 2000).end(), (Counts{lost, 0, 0, 0}));
    }
    for (const std::uint64_t lost : {40000, 65536, 70000}) {
        EXPECT_EQ(Board(bits16, microseconds).run(0, 500).run(500 + lost, 600 + lost).end(),
                  (Counts{lost, 0, 0, 0}));
    }
}

TEST(Counting, APauseIsNoLoss) {
    const auto pause = [](std::initializer_list<std::uint64_t> lengths) {
        Board board(bits4, microseconds);
        std::uint64_t time = 0;
        for (const std::uint64_t length : lengths) {
            for (int frame = 0; frame < 50; ++frame) {
                board.send({{.counter = board.number, .time = time += frame == 0 ? length : 1000}});
            }
        }
        return board.end();
    };
    EXPECT_EQ(pause({0, 20'000, 33'500}), Counts{});
    // This one would hold just 32 frames, but the board is known to pause.
    EXPECT_EQ(pause({0, 20'000, 33'000}), Counts{});
}

TEST(Counting, APeriodStartsAtZero) {
    EXPECT_EQ(Board(each_period).send({{5, 9}, {6, 9}, {0, 10}, {1, 10}}).end(), Counts{});
    EXPECT_EQ(Board(each_period).send({{5, 9}, {3, 16}, {1, 16}}).end(), (Counts{2, 0, 1, 0}));
    EXPECT_EQ(Board(each_period).send({{5, 9}, {7, 9}, {0, 16}, {6, 9}, {1, 16}}).end(),
              (Counts{0, 0, 1, 0}));
    EXPECT_EQ(Board(each_period).run_seconds(0, 250).run_seconds(1200, 1400).end(), Counts{});
}

TEST(Counting, SkippedSecondsAndTheEndOfASecondAreLoss) {
    const std::pair<std::uint64_t, std::uint64_t> outages[] = {
        {250, 1200}, {297, 300}, {50, 1200}, {97, 103}, {300, 1210}, {150, 250}, {1395, 1400}};
    for (const std::string_view clock : {period_is_second, microseconds}) {
        for (const auto& [from, to] : outages) {
            if (from < 100 && clock == microseconds) {
                // That format does not say that its periods are seconds, so it needs a whole one first.
                continue;
            }
            Board board(each_period, clock);
            EXPECT_EQ(board.run_seconds(0, from).run_seconds(to, 1500).end(), (Counts{to - from, 0, 0, 0}))
                << clock << " from " << from;
            EXPECT_EQ(board.tracker.take_interruptions(), 0U);
        }
    }
}

TEST(Counting, AGapFromTheEndOfASecondToTheStartOfAnotherIsAnInterruption) {
    Board board(each_period, period_is_second);
    board.run_seconds(0, 100)
        .run_seconds(1200, 1600)
        .run_seconds(1000, 1200, 50)
        .run_seconds(6000, 6900, 200);
    EXPECT_EQ(board.end(), Counts{});
    EXPECT_EQ(board.tracker.take_interruptions(), 3U);
}

TEST(Counting, TheSecondsOfATriggeredBoardLoseNothing) {
    Board board(each_period, period_is_second);
    for (std::uint64_t second = 0; second < 200; second += 1 + second % 7 / 6) {
        board.run_seconds(1000 * second, 1000 * second + 1 + second * second % 37, 1000);
    }
    EXPECT_EQ(board.end(), Counts{});
    EXPECT_EQ(board.tracker.take_interruptions(), 0U);
}

TEST(Counting, BcdSecondsFollowOneAnotherThroughTensAndMidnight) {
    Board board("sequence: {offset: 0, size: 2, restarts_with: {offset: 8, size: 4, seconds: bcd}}");
    for (const std::uint64_t second : std::vector<std::uint64_t>{
             0x99986397, 0x99986398, 0x99986399, 0x0, 0x1, 0x2, 0x3, 0x4, 0x5, 0x6, 0x7, 0x8, 0x9, 0x10}) {
        board.run_seconds(10 * second, 10 * second + 10, 10);
    }
    EXPECT_EQ(board.four(), Counts{});
    EXPECT_EQ(board.run_seconds(10 * 0x21 + 4, 10 * 0x23, 10).end(), (Counts{104, 0, 0, 0}));
    EXPECT_EQ(board.tracker.take_interruptions(), 0U);
}

}  // namespace
}  // namespace weir
