#include "readout/format/source_tracker.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "core/yaml.h"

namespace weir {
namespace {

/// Missing, repeated, reordered, resets.
using Counts = std::array<std::uint64_t, 4>;

Counts four_of(const SourceCounts& counts) {
    return {counts.missing, counts.repeated, counts.reordered, counts.resets};
}

/// A frame of four words: the counter, a period or coarse part, and two for the source.
struct Header {
    std::uint64_t counter = 0;
    std::uint64_t period = 0;
    std::uint64_t a = 0;
    std::uint64_t b = 0;
};

class Board {
public:
    explicit Board(std::string_view sequence, std::string_view source = "null")
        : format(Format::parse(parse_yaml(
              fmt::format("{{byte_order: little, header: 32, length: 32, sequence: {}, source: {}}}",
                          sequence, source),
              "test"))),
          tracker(format) {}

    Board& send(std::initializer_list<Header> headers) {
        for (const Header& header : headers) {
            tracker.count(bytes_of(header), number, 1000 + number);
            ++number;
        }
        return *this;
    }

    Board& count(std::initializer_list<std::uint64_t> counters) {
        for (const std::uint64_t counter : counters) {
            send({{counter}});
        }
        return *this;
    }

    void restart() {
        SourceTracker successor(format);
        successor.restore(tracker.sources());
        tracker = successor;
    }

    const SourceCounts& counts(std::size_t source = 0) const { return tracker.sources()[source].counts; }
    Counts four() const { return four_of(counts()); }

    Format format;
    SourceTracker tracker;
    std::uint64_t number = 0;
};

constexpr std::string_view bits4 = "{offset: 0, size: 1, bits: 0..3}";
constexpr std::string_view bits32 = "{offset: 0, size: 4}";
constexpr std::string_view bits64 = "{offset: 0, size: 8}";
constexpr std::string_view periodic = "{offset: 0, size: 3, restarts_with: {offset: 8, size: 4}}";

TEST(SourceTracker, TellsLossRepeatsDisorderAndResetsApart) {
    EXPECT_EQ(Board(bits32).count({1, 2, 5, 3, 3, 6}).four(), (Counts{1, 1, 1, 0}));
    EXPECT_EQ(Board(bits32).count({100, 101, 102, 0, 1}).four(), (Counts{0, 0, 0, 1}));
    EXPECT_EQ(Board(bits32).count({0, 1, 2, 0, 1, 2}).four(), (Counts{0, 3, 0, 0}));
    EXPECT_EQ(Board(bits4).count({14, 15, 9, 10}).four(), (Counts{9, 0, 0, 0}));
}

TEST(SourceTracker, KeepsTotalsAndTheFirstAndLastReceived) {
    const SourceCounts counts = Board(bits32).count({7, 9, 9, 8}).counts();
    EXPECT_EQ(counts.flags, SourceCounts::has_sequence);
    EXPECT_EQ(counts.frames, 4U);
    EXPECT_EQ(counts.bytes, 128U);
    EXPECT_EQ(counts.first_sequence, 7U);
    EXPECT_EQ(counts.last_sequence, 8U);
    EXPECT_EQ(counts.last_arrival, 1003U);
    EXPECT_EQ(Board("null").count({7, 9}).counts().flags, 0U);
}

TEST(SourceTracker, CountsAcrossTheWrap) {
    EXPECT_EQ(Board(bits32).count({UINT32_MAX - 1, 1, UINT32_MAX, 1}).four(), (Counts{1, 1, 1, 0}));
    EXPECT_EQ(Board(bits64).count({UINT64_MAX - 1, 1, UINT64_MAX, 1}).four(), (Counts{1, 1, 1, 0}));
    EXPECT_EQ(Board("{offset: 0, size: 2, step: 16, modulus: 1024}").count({992, 16, 0}).four(),
              (Counts{1, 0, 1, 0}));
}

TEST(SourceTracker, HalfTheModulusAheadIsAReset) {
    EXPECT_EQ(Board(bits64).count({UINT64_MAX, INT64_MAX}).four(), (Counts{INT64_MAX, 0, 0, 0}));
    EXPECT_EQ(Board(bits64).count({UINT64_MAX, 1ULL << 63U}).four(), (Counts{0, 0, 0, 1}));
}

TEST(SourceTracker, FourBitsMeasureABurstOfEleven) {
    for (std::uint64_t lost = 0; lost <= 16; ++lost) {
        const Counts expected = {lost <= 11 ? lost : 0, lost >= 12 && lost <= 15 ? 1U : 0U, 0, 0};
        EXPECT_EQ(Board(bits4).count({0, 1, 2, 3, 4 + lost}).four(), expected) << lost;
    }
}

TEST(SourceTracker, ACounterOfUpTo4096ValuesResetsOnlyOffItsStep) {
    EXPECT_EQ(Board("{offset: 0, size: 2, modulus: 4096}").count({2000, 0}).four(), (Counts{2095, 0, 0, 0}));
    EXPECT_EQ(Board("{offset: 0, size: 2, modulus: 4097}").count({2000, 0}).four(), (Counts{0, 0, 0, 1}));
    EXPECT_EQ(Board("{offset: 0, size: 1, step: 4}").count({0, 4, 9, 13}).four(), (Counts{0, 0, 0, 1}));
}

TEST(SourceTracker, AFrameOlderThanTheWindowIsAResetAndThenAGap) {
    EXPECT_EQ(Board(bits32).count({0, 1024, 1}).four(), (Counts{1022, 0, 1, 0}));
    EXPECT_EQ(Board(bits32).count({0, 1025, 1, 1026}).four(), (Counts{2048, 0, 0, 1}));
}

TEST(SourceTracker, CoarseAndFineMakeOneCounter) {
    Board board("{coarse: {offset: 8, size: 2}, fine: {offset: 0, size: 1}, factor: 100}");
    board.send({{98, 65535}, {99, 65535}, {0, 0}, {2, 1}});
    EXPECT_EQ(board.four(), (Counts{101, 0, 0, 0}));
    EXPECT_EQ(board.counts().first_sequence, 6553598U);

    Board wide("{coarse: {offset: 8, size: 8}, fine: {offset: 0, size: 1}, factor: 128}");
    EXPECT_EQ(wide.send({{127, UINT64_MAX}, {1, 0}}).four(), (Counts{1, 0, 0, 0}));
}

TEST(SourceTracker, APeriodStartsAtZero) {
    EXPECT_EQ(Board(periodic).send({{5, 9}, {6, 9}, {0, 10}, {1, 10}}).four(), (Counts{0, 0, 0, 0}));
    EXPECT_EQ(Board(periodic).send({{5, 9}, {3, 16}, {1, 16}}).four(), (Counts{2, 0, 1, 0}));
}

TEST(SourceTracker, AFrameOfThePeriodBeforeIsOnlyReordered) {
    Board board(periodic);
    EXPECT_EQ(board.send({{5, 9}, {7, 9}, {0, 16}, {6, 9}, {1, 16}}).four(), (Counts{1, 0, 1, 0}));
    EXPECT_EQ(board.counts().missing_for_good, 1U);
    EXPECT_EQ(board.send({{0, 17}, {0, 9}, {1, 9}}).four(), (Counts{1, 0, 1, 0}));
    EXPECT_EQ(Board(periodic).send({{5, 9}, {0, 0}}).four(), (Counts{0, 0, 0, 0}));
}

TEST(SourceTracker, AFrameIsMissingForGoodOnceItLeavesTheWindowOrTheStreamEnds) {
    Board board(bits4);
    EXPECT_EQ(board.count({0, 2, 3, 4}).counts().missing_for_good, 0U);
    EXPECT_EQ(board.count({6}).counts().missing_for_good, 1U);
    board.tracker.forget_changes();
    board.tracker.finish();
    EXPECT_EQ(board.counts().missing_for_good, 2U);
    EXPECT_EQ(board.tracker.changed().size(), 1U);
}

TEST(SourceTracker, GarbledCountersDoNotWrapTheMissingCount) {
    Board board(bits64);
    for (std::uint64_t jump = 0; jump < 12; ++jump) {
        board.count({jump << 62U});
    }
    EXPECT_EQ(board.counts().missing, UINT64_MAX);
    board.count({(11ULL << 62U) - 1});
    EXPECT_GE(board.counts().missing, board.counts().missing_for_good);
}

TEST(SourceTracker, RecordsOneGapForEachForwardJump) {
    Board board(bits32, "{a: {offset: 16, size: 1}}");
    board.send({{0, 0, 7}, {10, 0, 8}, {14, 0, 8}, {12, 0, 8}, {3, 0, 8}});
    ASSERT_EQ(board.tracker.gaps().size(), 1U);
    const Gap gap = board.tracker.gaps()[0];
    EXPECT_EQ((Counts{gap.frame, gap.sequence, gap.count, gap.source}), (Counts{2, 11, 3, 1}));

    board.tracker.forget_gaps();
    EXPECT_TRUE(board.tracker.gaps().empty());
    for (std::uint64_t jump = 1; jump <= 5000; ++jump) {
        board.send({{2 * jump, 0, 7}});
    }
    EXPECT_EQ(board.tracker.gaps().size(), SourceTracker::max_gaps);
    EXPECT_EQ(board.counts().missing, 5000U);
}

TEST(SourceTracker, ListsEachChangedSourceOnce) {
    Board board("null", "{a: {offset: 16, size: 1}}");
    board.send({{.a = 5}, {.a = 3}, {.a = 9}});
    board.tracker.forget_changes();
    board.send({{.a = 9}, {.a = 5}, {.a = 9}});
    const auto changed = board.tracker.changed();
    EXPECT_EQ(std::vector(changed.begin(), changed.end()), (std::vector<std::uint32_t>{2, 0}));
}

TEST(SourceTracker, SourcesPastTheCapShareOneEntry) {
    for (const int size : {2, 8}) {
        Board board(bits32,
                    fmt::format("{{a: {{offset: 16, size: {0}}}, b: {{offset: 24, size: {0}}}}}", size));
        for (std::uint64_t round = 0; round < 3; ++round) {
            for (std::uint64_t id = 0; id < max_sources + 10; ++id) {
                board.send({{round, 0, id % 64, id / 64}});
            }
            board.restart();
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

/// The counting rules, with a list of numbers for the window.
struct Model {
    struct Mark {
        Ticks number;
        bool missing;
    };

    void count(Ticks number, std::uint64_t its_period) {
        if (!period) {
            period = its_period;
            expected = number;
        } else if (its_period == period_before) {
            ++counts.reordered;
            return;
        } else if (its_period != period) {
            period_before = std::exchange(period, its_period);
            expected = 0;
            window.clear();
        }
        if (const auto mark = std::ranges::find(window, number, &Mark::number); mark != window.end()) {
            ++(mark->missing ? counts.reordered : counts.repeated);
            counts.missing -= std::exchange(mark->missing, false) ? 1 : 0;
            return;
        }
        const Ticks ahead = (number + modulus - expected) % modulus;
        const Ticks size = std::min<Ticks>(1024, modulus / step / 4);
        if (ahead % step == 0 && (modulus / step <= 4096 || 2 * ahead < modulus)) {
            counts.missing += static_cast<std::uint64_t>(ahead / step);
            for (Ticks age = std::min(ahead / step, size); age != 0; --age) {
                window.push_back({(number + modulus - age * step) % modulus, true});
            }
        } else {
            ++counts.resets;
            window.clear();
        }
        window.push_back({number, false});
        while (window.size() > size) {
            window.pop_front();
        }
        expected = (number + step) % modulus;
    }

    std::uint64_t missing_for_good() const {
        return counts.missing - std::ranges::count(window, true, &Mark::missing);
    }

    Ticks modulus;
    Ticks step;
    Ticks expected = 0;
    std::optional<std::uint64_t> period, period_before;
    std::deque<Mark> window;
    SourceCounts counts;
};

TEST(SourceTracker, AgreesWithTheRulesSpeltOut) {
    const std::pair<Ticks, std::uint64_t> counters[] = {
        {2, 1},    {5, 1},    {16, 1},    {256, 1},        {1024, 16},          {1000, 7},
        {4096, 1}, {4097, 1}, {65536, 3}, {1ULL << 32, 1}, {UINT64_MAX - 4, 5}, {Ticks{1} << 64U, 1},
    };
    std::mt19937_64 random(1);
    for (const auto& [modulus, step] : counters) {
        const std::string keys = fmt::format(
            "{{offset: 0, size: 8, step: {}, modulus: {}, restarts_with: {{offset: 8, size: 1}}}}", step,
            modulus);
        Board board(keys);
        Model model{modulus, step, modulus - step};
        std::uint64_t period = 0;
        std::uint64_t for_good = 0;
        for (int index = 0; index < 2500; ++index) {
            const Ticks reach = std::array{3, 3, 10, 10, 300, 1100, 3000}[random() % 7];
            const Ticks jump = random() % 3 == 0 ? random() % reach * step % modulus : 0;
            const Ticks off_step = random() % 200 == 0 ? 1 : 0;
            const Ticks number =
                (model.expected + (random() % 3 == 0 ? jump : modulus - jump) + off_step) % modulus;
            period += random() % 400 == 0 ? 1 : 0;
            const std::uint64_t its_period = (period - (random() % 300 == 0 ? random() % 3 : 0)) % 256;
            model.count(number, its_period);
            board.send({{static_cast<std::uint64_t>(number), its_period}});
            if (random() % 50 == 0) {
                board.restart();
            }
            ASSERT_EQ(board.four(), four_of(model.counts)) << keys << " at " << index;
            ASSERT_EQ(board.counts().missing_for_good, model.missing_for_good()) << keys << " at " << index;
            ASSERT_LE(std::exchange(for_good, model.missing_for_good()), model.missing_for_good());
        }
    }
}

}  // namespace
}  // namespace weir
