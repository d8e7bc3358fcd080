// Seeded boards that misbehave in known ways. The counts must be what really happened.

#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "support/counted_board.h"

namespace weir {
namespace {

using namespace format;

enum class Clock { none, steady, jittered, triggered, seconds };

struct Kind {
    std::string_view sequence;
    unsigned bits;
    Clock clock;
    /// The longest loss that its counter and its clock can show.
    std::uint64_t longest_loss;
};

constexpr std::array kinds = {
    Kind{bits64, 64, Clock::none, 100000},      Kind{bits32, 32, Clock::steady, 100000},
    Kind{bits32, 32, Clock::jittered, 100000},  Kind{bits32, 32, Clock::triggered, 100000},
    Kind{bits16, 16, Clock::steady, 100000},    Kind{bits4, 4, Clock::steady, 1000},
    Kind{bits8, 8, Clock::jittered, 1000},      Kind{bits8, 8, Clock::triggered, 100},
    Kind{each_period, 24, Clock::seconds, 1000}};

class Story {
public:
    Story(const Kind& kind, std::uint64_t seed) : kind_(kind), random_(seed) {}

    /// One mishap at a time, with a few good frames between them.
    void tell_mishaps() {
        good(300);
        for (int mishap = 0; mishap < 20; ++mishap) {
            (this->*mishaps.at(below(mishaps.size())))();
            good(12 + below(below(2) == 0 ? 4 : 200));
        }
        good(300);
    }

    /// Loss, repeats and disorder, all mixed as a bad network mixes them.
    void tell_bad_network() {
        good(300);
        const std::size_t first = frames.size();
        for (int frame = 0; frame < 1000; ++frame) {
            if (below(10) == 0) {
                make();
                ++truth[0];
            } else {
                good(1);
            }
        }
        good(10);
        const std::uint64_t depth = kind_.bits > 4 ? 1 + below(20) : 1;
        for (std::size_t at = first; at + depth < frames.size(); at += 1 + below(8)) {
            std::swap(frames[at], frames[at + 1 + below(depth)]);
        }
        for (std::size_t at = frames.size(); at > first; at -= 1 + below(30)) {
            frames.insert(frames.begin() + static_cast<std::ptrdiff_t>(at), frames[at - 1 - below(3)]);
            ++truth[1];
        }
        good(300);
    }

    std::uint64_t below(std::uint64_t limit) { return random_() % limit; }

    std::vector<TestFrame> frames;
    Counts truth{};
    std::string log;

private:
    static constexpr std::uint64_t a_second = 100;

    TestFrame make() {
        TestFrame frame{.counter = count_, .payload = {random_()}};
        time_ += kind_.clock == Clock::triggered ? 1 + below(20000) : 1000;
        frame.time = time_ + (kind_.clock == Clock::jittered ? below(20) : 0);
        if (kind_.clock == Clock::seconds) {
            frame.counter = count_ % a_second;
            frame.period = 1000 + count_ / a_second;
        }
        ++count_;
        return frame;
    }

    void good(std::uint64_t count) {
        for (; count != 0; --count) {
            frames.push_back(make());
        }
    }

    void note(std::string_view what, std::uint64_t value) {
        log += fmt::format("{} {} at {} (frame {}); ", what, value, count_, frames.size());
    }

    bool is_narrow() const { return kind_.bits <= 8; }

    void lose() {
        std::uint64_t count = 1 + below(below(3) == 0 ? kind_.longest_loss : 20);
        // From one whole second to another is an interruption, and a wrap to just past 0 may be a restart.
        count += kind_.clock == Clock::seconds && count_ % a_second == 0 && count % a_second == 0 ? 1 : 0;
        if (has_clock_jumped_ && kind_.bits <= 16 && count % (1U << kind_.bits) == 0) {
            // Once the clock has skipped time, only the counter can show a loss.
            ++count;
        }
        note("lose", count);
        truth[0] += count;
        count_ += count;
        time_ += count * (kind_.clock == Clock::triggered ? 10000 : 1000);
    }

    void repeat() {
        const std::uint64_t count = 1 + below(10);
        note("repeat", count);
        const std::vector<TestFrame> last(frames.end() - static_cast<std::ptrdiff_t>(count), frames.end());
        frames.insert(frames.end(), last.begin(), last.end());
        truth[1] += count;
    }

    void delay() {
        const bool can_be_long = !is_narrow() || (kind_.clock != Clock::triggered);
        const std::uint64_t count = 1 + below(can_be_long && below(4) == 0 ? 1500 : 3);
        note("delay by", count);
        const TestFrame late = make();
        good(count);
        frames.push_back(late);
        ++truth[2];
    }

    void garble() {
        const std::uint64_t bit = below(kind_.bits);
        note("garble bit", bit);
        // Close to another mishap, a garbled counter may look just like a frame out of order.
        good(CounterState::lookahead);
        frames.back().counter ^= std::uint64_t{1} << bit;
        good(CounterState::lookahead);
    }

    void restart() {
        if (is_narrow() && (kind_.clock == Clock::triggered || count_ % (1U << kind_.bits) == 0)) {
            // Nothing would show it.
            return;
        }
        note("restart", 0);
        count_ = 0;
        time_ = below(2) == 0 ? 0 : time_ + 500'000'500;
        good(kind_.clock == Clock::seconds ? 300 : 0);
        ++truth[3];
    }

    void jump_clock() {
        note("clock jump", 0);
        // Half an interval, so that it cannot pass for a whole number of lost frames.
        time_ =
            (below(2) == 0 ? time_ / 2000 : time_ / 1000 + 1 + below(100000)) * 1000 + (time_ + 500) % 1000;
        has_clock_jumped_ = true;
    }

    static constexpr std::array mishaps = {&Story::lose,   &Story::lose,    &Story::repeat,    &Story::delay,
                                           &Story::garble, &Story::restart, &Story::jump_clock};

    const Kind& kind_;
    std::mt19937_64 random_;
    std::uint64_t count_ = 0;
    std::uint64_t time_ = 0;
    bool has_clock_jumped_ = false;
};

/// Sends the frames in batches of any size, and kills the readout now and then.
CountedBoard play(const Kind& kind, Story& story) {
    const std::string_view clock = kind.clock == Clock::seconds ? period_is_second : microseconds;
    CountedBoard board(kind.sequence, kind.clock == Clock::none ? "time: null" : clock);
    for (auto next = story.frames.begin(); next != story.frames.end();) {
        const auto count =
            std::min(static_cast<std::ptrdiff_t>(1 + story.below(200)), story.frames.end() - next);
        board.send({next, next + count});
        next += count;
        if (story.below(10) == 0) {
            board.kill();
        }
    }
    return board;
}

constexpr std::uint64_t seeds = 25;

TEST(MisbehavingBoard, EachMishapIsCountedAsWhatItWas) {
    for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
        for (std::uint64_t seed = 0; seed < seeds; ++seed) {
            Story story(kinds.at(kind), seed);
            story.tell_mishaps();
            CountedBoard board = play(kinds.at(kind), story);
            EXPECT_EQ(board.end(), story.truth) << "kind " << kind << ", seed " << seed << ": " << story.log;
            // A gap is told of before a long-delayed frame fills it.
            const std::uint64_t in_gaps =
                std::accumulate(board.gaps.begin(), board.gaps.end(), std::uint64_t{0},
                                [](std::uint64_t sum, const Gap& gap) { return sum + gap.count; });
            EXPECT_GE(in_gaps, story.truth[0]) << "kind " << kind << ", seed " << seed;
            EXPECT_LE(in_gaps, story.truth[0] + story.truth[2]) << "kind " << kind << ", seed " << seed;
        }
    }
}

TEST(MisbehavingBoard, ABadNetworkLosesOnlyWhatItLost) {
    for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
        for (std::uint64_t seed = 0; seed < seeds; ++seed) {
            Story story(kinds.at(kind), seed);
            story.tell_bad_network();
            Counts counts = play(kinds.at(kind), story).end();
            counts[2] = 0;
            EXPECT_EQ(counts, story.truth) << "kind " << kind << ", seed " << seed;
        }
    }
}

}  // namespace
}  // namespace weir
