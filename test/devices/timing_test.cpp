#include <gmock/gmock.h>

#include <random>
#include <set>

#include "devices/stages/timing/source_clock.h"
#include "timing_rig.h"

namespace weir {
namespace {

using namespace devices;

using testing::ElementsAre;
using testing::HasSubstr;
using Serials = std::vector<std::uint64_t>;

constexpr std::string_view ten_ms = "{width: 10 ms}";
constexpr std::uint64_t second = 1'000'000;

/// A frame as it is found in a slice.
struct Found {
    TimedFrame frame;
    std::int64_t index = 0;
    std::uint32_t piece = 0;
    Moment time = 0;
    Epoch epoch = 0;
};

std::vector<Found> frames_in(ByteView slice) {
    const auto head = load<SliceHead>(slice.data());
    std::vector<Found> found;
    for (std::size_t i = 0; i < head.frames; ++i) {
        const auto row = load<SliceRow>(slice.data() + sizeof head + i * sizeof(SliceRow));
        EXPECT_TRUE(row.time >= 0 && row.time < head.width);
        found.push_back({load<TimedFrame>(slice.data() + row.offset), head.index, head.piece,
                         head.index * head.width + row.time, row.epoch});
    }
    return found;
}

std::vector<Found> frames_in_event(ByteView event) {
    std::vector<Found> found;
    for (std::size_t i = 0; i < load<EventHead>(event.data()).slices; ++i) {
        const auto row = load<EventRow>(event.data() + sizeof(EventHead) + i * sizeof(EventRow));
        std::ranges::copy(frames_in(event.subspan(row.offset, row.length)), std::back_inserter(found));
    }
    return found;
}

/// By serial. It checks that no frame and no piece comes twice.
std::map<std::uint64_t, Found> sliced(const TimingRig& slicer) {
    std::map<std::uint64_t, Found> all;
    std::set<std::tuple<Epoch, std::int64_t, std::uint32_t>> pieces;
    for (const TimingRig::Bytes& slice : slicer.out) {
        const std::vector<Found> frames = frames_in(slice);
        EXPECT_TRUE(pieces.emplace(frames.at(0).epoch, frames[0].index, frames[0].piece).second ||
                    frames[0].epoch == no_epoch);
        for (const Found& found : frames) {
            EXPECT_TRUE(all.emplace(found.frame.serial, found).second);
        }
    }
    return all;
}

Serials passed(const TimingRig& trigger) {
    Serials serials;
    for (const TimingRig::Bytes& frame : trigger.out) {
        serials.push_back(load<TimedFrame>(frame.data()).serial);
    }
    std::ranges::sort(serials);
    return serials;
}

Serials from_to(std::uint64_t first, std::uint64_t last, std::uint64_t stride = 1) {
    Serials serials;
    for (std::uint64_t serial = first; serial <= last; serial += stride) {
        serials.push_back(serial);
    }
    return serials;
}

/// A clock with a frame each millisecond, which shows `start` at first and `then` from frame `at` on.
struct Clock {
    std::uint64_t start = 600 * second;
    std::uint64_t at = UINT64_MAX;
    std::uint64_t then = 0;

    std::uint64_t operator()(std::uint64_t n) const {
        return n < at ? start + 1000 * n : then + 1000 * (n - at);
    }
};

/// Sends frame n of each clock in turn. Its serial is n times the number of clocks, plus its source.
void play(TimingRig& stage, const std::vector<Clock>& clocks, std::uint64_t count, Duration pace = 1ms) {
    for (std::uint64_t n = 0; n < count; ++n) {
        for (std::uint32_t source = 0; source < clocks.size(); ++source) {
            stage.add({source, 0, clocks[source](n), n * clocks.size() + source});
        }
        stage.pass(pace);
    }
}

/// Draws the frames of three sources that lose, repeat, swap, restart, jump and give wild times.
std::vector<TimedFrame> misbehaving(std::mt19937_64& dice, std::uint64_t modulus) {
    std::array<std::uint64_t, 3> ticks{};
    ticks.fill(dice() % (3600 * second));
    std::vector<TimedFrame> frames;
    for (std::uint64_t wild = 0; frames.size() < 900;) {
        const auto source = static_cast<std::uint32_t>(dice() % ticks.size());
        const std::uint64_t fate = dice() % 600;
        const std::uint64_t jump = dice() >> (16 + dice() % 40);
        for (std::size_t i = 0; i < ticks.size(); ++i) {
            const bool hit = fate % 2 == 0 || i == source;
            ticks.at(i) = !hit || fate > 5 ? ticks.at(i) + 300
                          : fate < 2       ? 0
                          : fate < 4       ? ticks.at(i) + jump
                                           : ticks.at(i) / 2;
        }
        wild = fate == 6 || fate == 7 ? 1 + dice() % 6 : wild - (wild != 0 ? 1 : 0);
        frames.push_back({source, 0, (wild != 0 ? jump : ticks.at(source)) % modulus, frames.size()});
        TimedFrame& earlier = frames[frames.size() - 1 - dice() % std::min<std::size_t>(frames.size(), 60)];
        if (fate >= 590) {
            std::swap(frames.back(), earlier);
        } else if (fate >= 580) {
            frames.push_back({earlier.source, 0, earlier.ticks, frames.size()});
        }
    }
    return frames;
}

TEST(Slicer, EveryFrameComesOutOnceInASliceOfItsOwnTime) {
    for (unsigned seed = 0; seed < 60; ++seed) {
        SCOPED_TRACE(seed);
        std::mt19937_64 dice(seed);
        const std::uint64_t modulus =
            std::array<std::uint64_t, 3>{1ULL << 52U, 3600 * second, 200'003}.at(seed % 3);
        TimingRig slicer(slicer_type(), "{width: 10 ms, max_size: 1 KiB}",
                         timed_format(", modulus: " + std::to_string(modulus)));
        const std::vector<TimedFrame> frames = misbehaving(dice, modulus);
        for (const TimedFrame& frame : frames) {
            slicer.add(frame, static_cast<std::uint16_t>(frame.source / 2));
            const std::uint64_t luck = dice() % 300;
            slicer.pass(luck == 0 ? 2s : seed % 2 == 0 ? 300us : 0us);
            if (luck == 1) {
                slicer.restart();
            } else if (luck == 2) {
                slicer.evict();
            }
        }
        slicer.finish();
        const std::map<std::uint64_t, Found> all = sliced(slicer);
        ASSERT_EQ(all.size(), frames.size());
        for (const auto& [serial, found] : all) {
            ASSERT_EQ((found.time - static_cast<Moment>(found.frame.ticks * 1000)) %
                          static_cast<Moment>(modulus * 1000),
                      0);
        }
    }
}

TEST(Slicer, RestartsOfTheStageChangeNoByte) {
    for (unsigned seed = 0; seed < 20; ++seed) {
        std::mt19937_64 dice(seed);
        TimingRig calm(slicer_type(), ten_ms);
        TimingRig killed(slicer_type(), ten_ms);
        for (const TimedFrame& frame : misbehaving(dice, UINT64_MAX)) {
            calm.add(frame);
            killed.add(frame);
            if (dice() % 40 == 0) {
                killed.restart();
            }
        }
        calm.finish();
        killed.finish();
        EXPECT_TRUE(calm.out == killed.out) << seed;
        EXPECT_EQ(calm.counts, killed.counts) << seed;
    }
}

TEST(Slicer, HealthyClocksStayInOneEpochWhateverTheirGaps) {
    for (unsigned seed = 0; seed < 30; ++seed) {
        std::mt19937_64 dice(seed);
        TimingRig slicer(slicer_type(), ten_ms, timed_format(seed % 3 == 0 ? ", modulus: 3600000000" : ""));
        std::uint64_t ticks = 3590 * second;
        for (std::uint64_t serial = 0; serial < 600; ++serial) {
            const std::uint64_t gap =
                dice() % 20 == 0 ? dice() % (5 * second) : dice() % (1U << (dice() % 14));
            ticks += gap;
            slicer.pass(std::chrono::microseconds(seed % 2 == 0 ? gap : 0));
            const auto source = static_cast<std::uint32_t>(dice() % 50 == 0 ? 2 : serial % 2);
            slicer.add({source, 0, seed % 3 == 0 ? ticks % (3600 * second) : ticks, ticks * 1000 + serial});
        }
        slicer.finish();
        for (const auto& [serial, found] : sliced(slicer)) {
            ASSERT_EQ(std::pair(found.epoch, found.time),
                      std::pair(0, static_cast<Moment>(serial / 1000 * 1000)))
                << seed;
        }
        EXPECT_EQ(slicer.counts["split_clocks"], 0) << seed;
    }
}

struct Break {
    std::uint64_t start;
    std::uint64_t then;
    Duration pace;
    std::string_view keys;
};

/// Back to 0, live and from a file; back a little; forward; and to 0 from the second half of the range.
const std::array breaks = {Break{600 * second, 0, 1ms, ""},
                           Break{0, 0, 0ms, ""},
                           Break{600 * second, 600 * second, 250us, ""},
                           Break{0, 30 * second, 1ms, ""},
                           Break{0, 1000 * second* second, 0ms, ""},
                           Break{3000 * second, 0, 0ms, ", modulus: 4294967296"}};

TEST(Slicer, SourcesThatBreakTogetherShareTheNextEpoch) {
    for (const auto& [start, then, pace, keys] : breaks) {
        SCOPED_TRACE(std::to_string(start) + " to " + std::to_string(then));
        TimingRig slicer(slicer_type(), ten_ms, timed_format(keys));
        const Clock clock{start, 400, then};
        play(slicer, {clock, clock, clock}, 800, pace);
        EXPECT_EQ(slicer.out.size(), 79);
        slicer.finish();
        for (const auto& [serial, found] : sliced(slicer)) {
            ASSERT_EQ(std::pair(found.epoch, found.time),
                      std::pair(serial < 1200 ? 0 : 1, static_cast<Moment>(clock(serial / 3) * 1000)));
        }
        EXPECT_EQ(slicer.out.size(), 80);
        EXPECT_EQ(slicer.counts["split_clocks"], 0);
        EXPECT_THAT(slicer.notices, ElementsAre(HasSubstr("at frame 1200, where epoch 1 begins")));
    }
}

TEST(Slicer, ASourceThatBreaksAloneGetsSlicesOfItsOwn) {
    for (const auto& [start, then, pace, keys] : breaks) {
        SCOPED_TRACE(std::to_string(start) + " to " + std::to_string(then));
        TimingRig slicer(slicer_type(), ten_ms, timed_format(keys));
        play(slicer, {{start}, {start, 400, then}}, 800, pace);
        slicer.finish();
        for (const auto& [serial, found] : sliced(slicer)) {
            ASSERT_EQ(found.epoch, serial > 800 && serial % 2 == 1 ? 1 : 0);
        }
        EXPECT_EQ(slicer.out.size(), 120);
        EXPECT_EQ(slicer.counts["split_clocks"], 1);
    }
}

TEST(Slicer, SeparateRestartsAreSeparateEpochsUntilACommonOne) {
    TimingRig slicer(slicer_type(), ten_ms);
    for (std::uint64_t n = 0; n < 1600; ++n) {
        for (std::uint32_t source = 0; source < 2; ++source) {
            const Clock clock = n < 1200 ? Clock{600 * second, 400 + 400 * source} : Clock{0, 1200};
            slicer.add({source, 0, clock(n), 2 * n + source});
        }
    }
    slicer.finish();
    const std::map<std::uint64_t, Found> all = sliced(slicer);
    std::vector<Epoch> epochs;
    for (const std::uint64_t serial : {1000, 1001, 2000, 2001, 3000, 3001}) {
        epochs.push_back(all.at(serial).epoch);
    }
    EXPECT_THAT(epochs, ElementsAre(1, 0, 1, 2, 3, 3));
}

TEST(Slicer, AClockMayStartAgainAfterAFewFrames) {
    TimingRig slicer(slicer_type(), ten_ms);
    play(slicer, {{0, 15, 0}}, 100);
    slicer.finish();
    for (const auto& [serial, found] : sliced(slicer)) {
        ASSERT_EQ(found.epoch, serial < 15 ? 0 : 1);
    }
}

TEST(Slicer, ASourceThatBreaksAloneJustBeforeTheEndIsCounted) {
    TimingRig slicer(slicer_type(), ten_ms);
    play(slicer, {{600 * second}, {600 * second, 400, 0}}, 420);
    slicer.finish();
    EXPECT_EQ(slicer.counts["split_clocks"], 1);
}

TEST(Slicer, AFewWildTimesBeginNoEpoch) {
    for (const std::uint64_t wild : {std::uint64_t{0}, 630 * second, std::uint64_t{1} << 50U}) {
        TimingRig slicer(slicer_type(), ten_ms);
        for (std::uint64_t n = 0; n < 400; ++n) {
            slicer.add({0, 0, n >= 105 && n < 110 ? wild + n : Clock{}(n), n});
        }
        slicer.finish();
        for (const auto& [serial, found] : sliced(slicer)) {
            ASSERT_EQ(found.epoch, serial >= 105 && serial < 110 ? no_epoch : 0);
        }
        EXPECT_EQ(slicer.counts["wild_times"], 5);
        EXPECT_EQ(slicer.counts["reopened"], 0);
    }
}

TEST(Slicer, AWildFirstTimeDoesNotSetItsSourceApart) {
    TimingRig slicer(slicer_type(), ten_ms);
    play(slicer, {{1ULL << 50U, 2, 2000}, {0}}, 400);
    slicer.finish();
    for (const auto& [serial, found] : sliced(slicer)) {
        ASSERT_EQ(found.epoch, 0);
    }
    EXPECT_EQ(slicer.counts["split_clocks"], 0);
    EXPECT_THAT(slicer.notices, testing::Contains(HasSubstr("wild times at first")));
}

TEST(Slicer, AClockThatComesBackRejoinsTheOthers) {
    TimingRig slicer(slicer_type(), ten_ms);
    for (std::uint64_t n = 0; n < 900; ++n) {
        slicer.add({0, 0, Clock{}(n), 2 * n});
        slicer.add({1, 0, n / 300 == 1 ? 1000 * n : Clock{}(n), 2 * n + 1});
    }
    slicer.finish();
    for (const auto& [serial, found] : sliced(slicer)) {
        ASSERT_EQ(found.epoch, serial % 2 == 1 && serial / 600 == 1 ? 1 : 0);
    }
}

TEST(Slicer, ASlowBoardThatRestartsHasNoWildTimes) {
    TimingRig slicer(slicer_type(), "{width: 10 s}");
    for (std::uint64_t n = 0; n < 20; ++n) {
        slicer.add({0, 0, (n < 10 ? 600 + 2 * n : 2 * (n - 10)) * second, n});
        slicer.pass(2s);
    }
    slicer.finish();
    const std::map<std::uint64_t, Found> all = sliced(slicer);
    ASSERT_EQ(all.size(), 20);
    for (const auto& [serial, found] : all) {
        ASSERT_EQ(found.epoch, serial < 10 ? 0 : 1);
    }
}

TEST(Slicer, APauseOfManyWrapsIsMeasuredByTheArrivals) {
    TimingRig slicer(slicer_type(), ten_ms, timed_format(", modulus: 1000000"));
    play(slicer, {{0}}, 100);
    slicer.pass(7300ms);
    slicer.add({0, 0, 400'000, 100});
    slicer.finish();
    EXPECT_EQ(sliced(slicer).at(100).time, span_of(7400ms));
}

TEST(Slicer, WarnsOfClocksThatAreFarApartButNotOfASourceThatBeginsLater) {
    TimingRig apart(slicer_type(), ten_ms);
    play(apart, {{0}, {30 * second}}, 1100);
    EXPECT_THAT(apart.notices, ElementsAre(HasSubstr("are 30 s apart")));

    TimingRig later(slicer_type(), ten_ms);
    for (std::uint64_t n = 0; n < 100; ++n) {
        later.add({0, 0, n * second, n});
        if (n >= 30) {
            later.add({1, 0, n * second, 100 + n});
        }
    }
    later.finish();
    EXPECT_THAT(later.notices, ElementsAre());
}

TEST(Timing, SlicersAndTriggersTakeAllTheStreamsOfALink) {
    TimingRig slicer(slicer_type(), ten_ms);
    TimingRig trigger(trigger_type(), "{before: 1 ms, when: {flag: 1}}");
    for (std::uint16_t stream = 0; stream < 4095; ++stream) {
        slicer.add({0, 0, 5, stream}, stream);
        trigger.add({0, stream == 4094 ? 1U : 0U, 5, stream}, stream);
    }
    slicer.finish();
    EXPECT_EQ(sliced(slicer).size(), 4095);
    EXPECT_EQ(passed(trigger), from_to(0, 4094));
}

TEST(Trigger, AWindowTakesOnlyTheFramesOfItsEpoch) {
    TimingRig trigger(trigger_type(), "{before: 10 ms, after: 5 ms, when: {flag: 1}}");
    for (std::uint64_t n = 0; n < 600; ++n) {
        trigger.add({0, n == 100 || n == 500 ? 1U : 0U, Clock{0, 300}(n), 2 * n});
        trigger.add({1, 0, Clock{0}(n), 2 * n + 1});
        if (n % 77 == 0) {
            trigger.restart();
        }
    }
    trigger.finish();
    Serials wanted = from_to(180, 211);
    std::ranges::copy(from_to(980, 1010, 2), std::back_inserter(wanted));
    EXPECT_EQ(passed(trigger), wanted);
    EXPECT_EQ(trigger.counts["split_clocks"], 1);
}

TEST(Trigger, ACommandFindsTheNewestFramesAfterABreak) {
    for (const auto& [start, then, pace, keys] : breaks) {
        TimingRig trigger(trigger_type(), "{before: 100 ms}", timed_format(keys));
        play(trigger, {{start, 400, then}}, 800, pace);
        trigger.pass(2s);
        EXPECT_EQ(trigger.uses[ReleaseReason::filtered], 699);
        trigger.command("trigger");
        EXPECT_EQ(passed(trigger), from_to(699, 799));
    }
}

TEST(Trigger, AFrameWithAWildTimeGoesWithItsNeighbours) {
    TimingRig trigger(trigger_type(), "{before: 10 ms, when: {flag: 1}}");
    for (std::uint64_t n = 0; n < 300; ++n) {
        trigger.add({0, n == 105 ? 1U : 0U, n == 100 || n == 101 ? 1ULL << 50U : 1000 * n, n});
    }
    trigger.finish();
    EXPECT_EQ(passed(trigger), from_to(95, 105));
}

TEST(Trigger, ARareChannelFollowsTheDataIntoTheNextEpoch) {
    // The channel's clock steps back for the first start, and forward for the second.
    for (const std::uint64_t start : {600 * second, std::uint64_t{0}}) {
        TimingRig trigger(trigger_type(), "{before: 2 ms}");
        const Clock clock{start, 3000};
        for (std::uint64_t n = 0; n < 4000; ++n) {
            trigger.add({0, 0, clock(n), n});
            if (n == 100 || n == 3500) {
                trigger.add({0, 0, clock(n), n}, TimingRig::side);
            }
            trigger.pass(1ms);
        }
        trigger.finish();
        EXPECT_THAT(passed(trigger), ElementsAre(98, 99, 100, 3498, 3499, 3500));
        EXPECT_EQ(trigger.counts["split_clocks"], 0);
    }
}

/// Each node has a slicer, and slice i goes to builder i modulo their number.
class Cluster {
public:
    Cluster(std::size_t nodes, std::size_t builder_count) : routed_(nodes) {
        while (slicers.size() < nodes) {
            slicers.emplace_back(slicer_type(), ten_ms);
        }
        while (builders.size() < builder_count) {
            builders.emplace_back(builder_type(), "{sources: " + std::to_string(nodes) + "}",
                                  slicers[0].product());
        }
    }

    void play(const std::vector<Clock>& clocks, std::uint64_t count, Duration pace) {
        for (std::uint64_t n = 0; n < count; ++n) {
            for (std::uint32_t source = 0; source < clocks.size(); ++source) {
                slicers[source % slicers.size()].add(
                    {source, 0, clocks[source](n), n * clocks.size() + source});
            }
            for (std::deque<TimingRig>* stages : {&slicers, &builders}) {
                std::ranges::for_each(*stages, [pace](TimingRig& stage) { stage.pass(pace); });
            }
            route();
        }
    }

    void route() {
        for (std::size_t node = 0; node < slicers.size(); ++node) {
            for (; routed_[node] < slicers[node].out.size(); ++routed_[node]) {
                const TimingRig::Bytes& slice = slicers[node].out[routed_[node]];
                const auto index = static_cast<std::uint64_t>(load<SliceHead>(slice.data()).index);
                builders[index % builders.size()].add(slice, static_cast<std::uint16_t>(node));
            }
        }
    }

    /// Ends the run, and returns the frames of each event.
    std::vector<std::vector<Found>> finish() {
        std::ranges::for_each(slicers, &TimingRig::finish);
        route();
        std::vector<std::vector<Found>> events;
        for (TimingRig& builder : builders) {
            builder.finish();
            std::ranges::transform(builder.out, std::back_inserter(events), frames_in_event);
        }
        return events;
    }

    std::deque<TimingRig> slicers;
    std::deque<TimingRig> builders;

private:
    std::vector<std::size_t> routed_;
};

TEST(Builder, NodesThatBreakTogetherAreJoinedAgain) {
    for (const auto& [start, then, pace, keys] : std::span(breaks).first(5)) {
        SCOPED_TRACE(std::to_string(start) + " to " + std::to_string(then));
        Cluster cluster(3, 2);
        cluster.play(std::vector(3, Clock{start, 400, then}), 800, pace);
        EXPECT_EQ(cluster.builders[0].out.size(), 39);
        const auto events = cluster.finish();
        EXPECT_EQ(events.size(), 80);
        for (const std::vector<Found>& event : events) {
            ASSERT_EQ(event.size(), 30);
        }
        for (TimingRig& builder : cluster.builders) {
            EXPECT_EQ(builder.counts["new_epochs"], 1);
            EXPECT_EQ(builder.counts["split_clocks"] + builder.counts["incomplete"], 0);
        }
    }
}

/// Two slicers whose boards share a clock and send each millisecond. The second begins `late` frames later.
TimingRig& build_after_late_start(std::deque<TimingRig>& rigs, std::uint64_t modulus, std::uint64_t start,
                                  std::uint64_t late, Duration pace = 1ms) {
    const Format format = timed_format(", modulus: " + std::to_string(modulus));
    rigs.emplace_back(slicer_type(), ten_ms, format);
    rigs.emplace_back(slicer_type(), ten_ms, format);
    TimingRig& builder = rigs.emplace_back(builder_type(), "{sources: 2, timeout: 1 min}", rigs[0].product());
    const auto route = [&] {
        for (std::uint16_t node = 0; node < 2; ++node) {
            for (const TimingRig::Bytes& slice : std::exchange(rigs[node].out, {})) {
                builder.add(slice, node);
            }
        }
    };
    for (std::uint64_t n = 0; n < late + 300; ++n) {
        for (std::uint32_t node = 0; node < (n < late ? 1 : 2); ++node) {
            rigs[node].add({node, 0, (start + n * 1000) % modulus, n});
        }
        std::ranges::for_each(rigs, [pace](TimingRig& rig) { rig.pass(pace); });
        route();
        if (n == late + 100) {
            builder.restart();
        }
    }
    rigs[0].finish();
    rigs[1].finish();
    route();
    builder.finish();
    return builder;
}

TEST(Builder, JoinsNodesThatStartInDifferentWraps) {
    using Start = std::array<std::uint64_t, 3>;
    for (const auto& [modulus, start, late] :
         {Start{100 * second, 99 * second, 1500}, Start{second, 0, 2300}, Start{second, 990'000, 20},
          Start{second / 10, 0, 450}, Start{second, 0, 700}}) {
        SCOPED_TRACE(late);
        std::deque<TimingRig> rigs;
        TimingRig& builder = build_after_late_start(rigs, modulus, start, late);
        ASSERT_EQ(builder.out.size(), late / 10 + 30);
        for (std::size_t at = 0; at < builder.out.size(); ++at) {
            const std::vector<Found> event = frames_in_event(builder.out[at]);
            ASSERT_EQ(event.size(), at < late / 10 ? 10 : 20);
            for (const Found& found : event) {
                ASSERT_EQ(found.frame.serial / 10, at);
                ASSERT_EQ(found.time, (start + found.frame.serial * 1000) * 1000);
            }
        }
        EXPECT_EQ(builder.counts["split_clocks"] + builder.counts["incomplete"], 0);
    }
}

TEST(Builder, CountsANodeWhoseWrapIsNoWholeNumberOfSlicesAway) {
    std::deque<TimingRig> rigs;
    EXPECT_EQ(build_after_late_start(rigs, 1U << 20U, 0, 1500).counts["split_clocks"], 1);
}

TEST(Builder, TakesNoWrapFromTheArrivalsOfFiles) {
    std::deque<TimingRig> rigs;
    TimingRig& builder = build_after_late_start(rigs, second, 0, 2000, 10us);
    EXPECT_EQ(frames_in_event(builder.out.at(0)).size(), 20);
}

TEST(Builder, JoinsOnlySlicesOfOneClock) {
    // Sources 0 and 2 are on one node. Both nodes count one restart, but not the same one.
    const std::vector<Clock> clocks = {{0, 300}, {0, 600}, {0}, {0}};
    Cluster cluster(2, 2);
    cluster.play(clocks, 900, 1ms);
    std::size_t frames = 0;
    for (const std::vector<Found>& event : cluster.finish()) {
        std::set<std::uint64_t> restarts;
        for (const Found& found : event) {
            const std::uint64_t at = clocks[found.frame.source].at;
            restarts.insert(found.frame.serial / 4 < at ? 0 : at);
            ++frames;
        }
        ASSERT_EQ(restarts.size(), 1);
        const std::uint64_t n = event[0].frame.serial / 4;
        ASSERT_EQ(event.size(), *restarts.begin() != 0 ? 10 : 40 - n / 300 * 10);
    }
    EXPECT_EQ(frames, 3600);
    EXPECT_NE(cluster.builders[0].counts["split_clocks"], 0);
}

TEST(Builder, DropsNothingWhateverTheClocksDo) {
    for (unsigned seed = 0; seed < 30; ++seed) {
        std::mt19937_64 dice(seed);
        Cluster cluster(2, 1 + seed % 3);
        const std::vector<TimedFrame> frames = misbehaving(dice, UINT64_MAX);
        for (const TimedFrame& frame : frames) {
            cluster.slicers[frame.source % 2].add(frame);
            cluster.route();
            if (dice() % 100 == 0) {
                cluster.builders[0].restart();
            }
        }
        Serials serials;
        for (const std::vector<Found>& event : cluster.finish()) {
            std::ranges::transform(event, std::back_inserter(serials),
                                   [](const Found& found) { return found.frame.serial; });
        }
        std::ranges::sort(serials);
        EXPECT_EQ(serials, from_to(0, frames.size() - 1)) << seed;
    }
}

TEST(Builder, ASourceThatHasEndedIsMissingFromNoEvent) {
    Cluster cluster(2, 1);
    cluster.play({{0}, {0}}, 100, 1ms);
    cluster.slicers[1].finish();
    cluster.route();
    TimingRig& builder = cluster.builders[0];
    builder.end(1);
    builder.restart();
    cluster.play({{100'000}}, 900, 1ms);
    EXPECT_EQ(builder.out.size(), 98);
    EXPECT_EQ(cluster.finish().size(), 100);
    EXPECT_EQ(builder.counts["incomplete"], 0);
}

TEST(Trigger, LetsGoOfASenderThatHasEnded) {
    TimingRig trigger(trigger_type(), "{before: 2 s}");
    trigger.add(TimedFrame{}, 0);
    trigger.add(TimedFrame{}, 1);
    trigger.end(1);
    trigger.pass(2900ms);
    EXPECT_EQ(trigger.uses[ReleaseReason::filtered], 0);
    trigger.pass(100ms);
    EXPECT_EQ(trigger.uses[ReleaseReason::filtered], 1);
}

TEST(Builder, WarnsOfNodesWhoseClocksAreFarApart) {
    Cluster cluster(2, 1);
    cluster.play({{0}, {30 * second}}, 1100, 1ms);
    EXPECT_THAT(cluster.builders[0].notices, ElementsAre(HasSubstr("are 30 s apart")));
}

TEST(Trigger, BehindASlicerItGoesByTheSlicesEpochs) {
    TimingRig slicer(slicer_type(), ten_ms);
    // Forty restarts, after each of which the indexes are the same.
    for (std::uint64_t n = 0; n < 8000; ++n) {
        slicer.add({0, 0, n % 200 * 1000, n});
    }
    slicer.finish();
    TimingRig trigger(trigger_type(), "{when: {index: 5}}", slicer.product());
    for (const TimingRig::Bytes& slice : slicer.out) {
        trigger.add(slice, 0);
    }
    trigger.finish();
    Serials firsts;
    for (const TimingRig::Bytes& slice : trigger.out) {
        firsts.push_back(frames_in(slice).at(0).frame.serial);
    }
    EXPECT_EQ(firsts, from_to(50, 8000, 200));
    EXPECT_EQ(trigger.counts["new_epochs"], 39);
}

TEST(SteadyArrivals, AStepOfTheWallClockIsNoPause) {
    for (const Moment step : {span_of(1h), -span_of(1h)}) {
        const Moment start = span_of(24h * 365 * 50);
        SteadyArrivals arrivals;
        // Frame n comes after n seconds and is read 1.5 s later. The clock is set after 5.2 s.
        const auto wall = [&](Duration time) {
            return static_cast<WallTime>(start + span_of(time) + (time > 5200ms ? step : 0));
        };
        for (Duration time = 0s; time < 10s; time += 1s) {
            ASSERT_TRUE(arrivals.needs_look(wall(time)));
            arrivals.look(wall(time), wall(time + 1500ms), Instant(time + 1500ms));
            EXPECT_EQ(arrivals.steady(wall(time)), start + span_of(time));
        }
    }
}

}  // namespace
}  // namespace weir
