#include "format/source_tracker.h"

#include <gtest/gtest.h>

#include "support/counted_board.h"

namespace weir {
namespace {

using namespace format;

using Board = CountedBoard;

constexpr std::string_view source_a = "source: {a: {offset: 16, size: 1}}";

IpAddress host(unsigned char last) {
    const std::array<unsigned char, 4> bytes = {10, 0, 0, last};
    return IpAddress::v4(std::as_bytes(std::span(bytes)).data());
}

void send_from(Board& board, unsigned char last, std::uint64_t counter) {
    board.tracker.set_sender(host(last));
    board.send({{.counter = counter, .payload = {last}}});
}

TEST(SourceTracker, KeepsTotalsAndTheFirstAndLastReceived) {
    const SourceCounts counts = Board(bits32).count({7, 9, 9, 8}).counts();
    EXPECT_EQ(counts.flags, SourceCounts::has_sequence);
    EXPECT_EQ(counts.frames, 4U);
    EXPECT_EQ(counts.bytes, 256U);
    EXPECT_EQ(counts.first_sequence, 7U);
    EXPECT_EQ(counts.last_sequence, 8U);
    EXPECT_EQ(counts.last_arrival, 1000U);
    EXPECT_EQ(Board("sequence: null").count({7, 9}).counts().flags, 0U);
}

TEST(SourceTracker, OnlyTheFramesThatHaveACounterCount) {
    Board board("sequence: {offset: 40, size: 5, when: {offset: 48, size: 1, equals: 1}}");
    EXPECT_EQ(board.send({{.payload = {7, 0}}, {.payload = {90, 0}}}).counts().flags, 0U);
    board.send({{.payload = {3, 1}}, {.payload = {50, 0}}, {.payload = {4, 1}}}).kill();
    board.send({{.payload = {5, 1}}, {.payload = {6, 1}}, {.payload = {9, 1}}, {.payload = {10, 1}}});
    EXPECT_EQ(board.end(), (Counts{2, 0, 0, 0}));
    EXPECT_EQ(board.counts().first_sequence, 3U);
    EXPECT_EQ(board.counts().frames, 9U);
}

TEST(SourceTracker, ACounterAndAClockMayDifferInByteOrder) {
    Board board("sequence: {offset: 1, size: 7, byte_order: big}", microseconds);
    std::vector<TestFrame> frames;
    for (std::uint64_t count = 0; count < 600; count += count == 300 ? 4 : 1) {
        frames.push_back({.counter = __builtin_bswap64(count), .time = 1000 * count});
    }
    EXPECT_EQ(board.send(frames).end(), (Counts{3, 0, 0, 0}));
}

TEST(SourceTracker, ASteadyClockStandsInForACounter) {
    Board board("time: {offset: 32, size: 4, rate: 1e6, modulus: 50000, interval: 100.3}");
    const auto send = [&board](const std::vector<std::uint64_t>& numbers) {
        for (const std::uint64_t number : numbers) {
            board.send({{.time = (49'000 + number * 1003 / 10) % 50'000}}).kill();
        }
    };
    send({0, 2, 3, 5, 4, 6, 6, 7, 8, 9, 12, 13, 14, 214, 215});
    EXPECT_EQ(board.end(), (Counts{202, 1, 1, 0}));
}

TEST(SourceTracker, AGapIsMissingForGoodOnceItHasLastedFromOneSettlingToTheNext) {
    Board board(bits32);
    board.count({0, 1, 5}).tracker.settle();
    EXPECT_EQ(board.counts().missing_for_good, 0U);
    board.count({3, 8}).kill();
    ASSERT_TRUE(board.tracker.is_unsettled());
    board.tracker.settle();
    EXPECT_EQ(board.counts().missing_for_good, 2U);
    board.tracker.settle();
    EXPECT_EQ(board.counts().missing_for_good, 4U);
    EXPECT_FALSE(board.tracker.is_unsettled());

    // It does not fall for a frame that comes after all, and that frame does not hide the next loss.
    board.count({2, 9, 11});
    EXPECT_EQ(board.end(), (Counts{4, 0, 2, 0}));
    EXPECT_GE(board.counts().missing_for_good, 4U);
}

TEST(SourceTracker, FramesThatAreAlwaysALittleLateAreNeverMissingForGood) {
    Board board(bits32);
    board.count({0});
    for (std::uint64_t step = 0; step < 1000; ++step) {
        board.count({2 * step + 1});
        if (step >= 50) {
            board.count({2 * (step - 49)});
        }
        if (step % 100 == 0) {
            board.tracker.settle();
        }
    }
    EXPECT_EQ(board.counts().missing, 49U);
    EXPECT_EQ(board.counts().missing_for_good, 0U);
}

TEST(SourceTracker, RecordsOneGapForEachJumpThatStands) {
    Board board(bits32, source_a);
    board.send({{0, 0, 7}, {10, 0, 8}, {14, 0, 8}, {15, 0, 8}, {1U << 30U, 0, 8}, {17, 0, 8}, {18, 0, 8}})
        .end();
    ASSERT_EQ(board.gaps.size(), 1U);
    const Gap gap = board.gaps[0];
    EXPECT_EQ((Counts{gap.frame, gap.sequence, gap.count, gap.source}), (Counts{2, 11, 3, 1}));

    for (std::uint64_t jump = 1; jump <= 5000; ++jump) {
        board.send({{2 * jump, 0, 7}});
    }
    EXPECT_EQ(board.tracker.gaps().size(), SourceTracker::max_gaps);
    EXPECT_EQ(board.counts().missing, 5000U);
}

TEST(SourceTracker, ListsEachChangedSourceOnce) {
    Board board("sequence: null", source_a);
    board.send({{.a = 5}, {.a = 3}, {.a = 9}});
    board.tracker.forget_changes();
    board.send({{.a = 9}, {.a = 5}, {.a = 9}});
    const auto changed = board.tracker.changed();
    EXPECT_EQ(std::vector(changed.begin(), changed.end()), (std::vector<std::uint32_t>{2, 0}));
}

TEST(SourceTracker, SourcesPastTheCapShareOneEntry) {
    for (const int size : {2, 8}) {
        Board board(
            bits32,
            fmt::format("source: {{a: {{offset: 16, size: {0}}}, b: {{offset: 24, size: {0}}}}}", size));
        for (std::uint64_t round = 0; round < 3; ++round) {
            std::vector<TestFrame> frames;
            for (std::uint64_t id = 0; id < max_sources + 10; ++id) {
                frames.push_back({round, 0, id % 64, id / 64});
            }
            board.send(frames).kill();
        }
        ASSERT_EQ(board.tracker.sources().size(), max_sources + 1);
        for (std::uint64_t id = 0; id < max_sources; ++id) {
            const SourceCounts& counts = board.counts(id);
            ASSERT_EQ((Counts{counts.id[0], counts.id[1], counts.frames, counts.repeated}),
                      (Counts{id % 64, id / 64, 3, 0}));
        }
        EXPECT_EQ(board.counts(max_sources).flags, SourceCounts::is_overflow);
        EXPECT_EQ(board.counts(max_sources).frames, 30U);
    }
}

TEST(SourceTracker, AddressesThatKeepACounterEachAreSources) {
    for (const std::uint64_t distance : {0, 1, 7, 300, 100000}) {
        Board board(bits32);
        for (std::uint64_t counter = 0; counter < 200; ++counter) {
            send_from(board, 2, counter);
            if (counter != 2 && counter != 100) {
                send_from(board, 3, distance + counter);
            }
            board.tracker.settle();
            if (counter % 50 == 10) {
                board.kill();
            }
        }
        EXPECT_EQ(board.end(), Counts{}) << distance;
        ASSERT_EQ(board.tracker.sources().size(), 2U) << distance;
        EXPECT_EQ(board.four(1), (Counts{2, 0, 0, 0})) << distance;
        EXPECT_EQ(board.counts(0).missing_for_good + board.counts(1).missing_for_good, 2U) << distance;
        EXPECT_EQ(board.counts(0).address().text(), "10.0.0.2");
        EXPECT_EQ(board.counts(1).address().text(), "10.0.0.3");
        EXPECT_EQ(board.counts(1).frames, 198U);
    }
}

TEST(SourceTracker, AddressesThatShareACounterAreOneSource) {
    // Frame by frame, in blocks, and once.
    for (const std::uint64_t block : {1, 64, 5000}) {
        Board board(bits32);
        for (std::uint64_t counter = 0; counter < 10000; ++counter) {
            if (counter < 5000 || counter > 5002) {
                send_from(board, 2 + counter / block % 2, counter);
            }
        }
        EXPECT_EQ(board.end(), (Counts{3, 0, 0, 0})) << block;
        EXPECT_EQ(board.tracker.sources().size(), 1U);
        EXPECT_EQ(board.counts().flags, SourceCounts::has_sequence);
        EXPECT_EQ(board.gaps.size(), 1U);
    }
}

TEST(SourceTracker, TwoLinksThatSendBlocksOfOneCounterAtOnceAreOneSource) {
    Board board(bits32);
    for (std::uint64_t step = 0; step < 640; ++step) {
        send_from(board, 2, step / 64 * 128 + step % 64);
        send_from(board, 3, step / 64 * 128 + step % 64 + 64);
    }
    EXPECT_EQ(board.end()[0], 0U);
    EXPECT_EQ(board.tracker.sources().size(), 1U);
}

TEST(SourceTracker, AFormatWithASourceFieldIgnoresAddresses) {
    Board board(bits32, source_a);
    for (std::uint64_t counter = 0; counter < 100; ++counter) {
        send_from(board, 2, counter);
        send_from(board, 3, counter + 100000);
    }
    board.end();
    EXPECT_EQ(board.tracker.sources().size(), 1U);
    EXPECT_FALSE(board.tracker.is_one_of_several(host(2)));
}

TEST(SourceTracker, ABatchWithAClockCountsLikeItsFramesOneByOne) {
    std::vector<TestFrame> frames;
    // The counter wraps several times, and exactly one lap is lost, which only the clock shows.
    for (std::uint64_t index = 0; index < 2000; index += index == 700 ? 257 : 1) {
        frames.push_back({.counter = index % 256, .time = 1000 * index});
    }
    frames.insert(frames.begin() + 1200, frames[1190]);
    Board whole(bits8, microseconds);
    Board singly(bits8, microseconds);
    whole.send(frames);
    for (const TestFrame& frame : frames) {
        singly.send({frame});
    }
    EXPECT_EQ(whole.end(), (Counts{256, 1, 0, 0}));
    EXPECT_EQ(singly.end(), whole.four());
    EXPECT_EQ(whole.counts().frames, frames.size());
    EXPECT_EQ(whole.counts().bytes, 64 * frames.size());
    EXPECT_EQ(whole.counts().last_sequence, singly.counts().last_sequence);
}

/// The warning for a clock that ticks `factor` times as fast as its format says.
std::string rate_warning(double factor, WallTime (*arrival_of)(std::uint64_t)) {
    Board board(bits32, microseconds);
    board.tracker.check_rate(false);
    for (std::uint64_t index = 0; index < 5000; ++index) {
        const TestFrame frame{.counter = index, .time = static_cast<std::uint64_t>(1000 * factor) * index};
        board.tracker.count(bytes_of(frame), index, arrival_of(index));
    }
    board.end();
    return board.tracker.take_rate_warning().value_or("");
}

TEST(SourceTracker, AClockThatDisagreesWithTheArrivalTimesGetsAWarning) {
    const auto jittered = [](std::uint64_t index) { return 1'000'000 * index + index * 7919 % 900'000; };
    EXPECT_EQ(rate_warning(1, jittered), "");
    EXPECT_NE(rate_warning(1.25, jittered).find("ticks at 1.25 MHz, but the format's rate is 1 MHz"),
              std::string::npos);

    const auto after_backlog = [](std::uint64_t index) {
        return std::max<WallTime>(1'000'000 * index, 2'000'000'000 + 1000 * index);
    };
    EXPECT_EQ(rate_warning(1, after_backlog), "");
    EXPECT_EQ(rate_warning(1, [](std::uint64_t index) { return 1000 * index; }), "");
}

}  // namespace
}  // namespace weir
