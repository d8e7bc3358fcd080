// The table of losses, and the views that are made from a node's status.

#include "core/losses.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/error.h"
#include "made_up_node.h"
#include "monitoring/assessment.h"
#include "monitoring/metrics.h"
#include "monitoring/observer.h"
#include "monitoring/report.h"
#include "monitoring/summary.h"

namespace weir {
namespace {

using namespace monitoring;

using enum LossEffect;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using Delivery = ChannelStatus::Delivery;

/// A good run, in which a board sends 100 frames to a stage that keeps them.
struct SmallNode : MadeUpNode {
    DeviceIndex board = add("board", Role::readout);
    DeviceIndex stage = add("stage", Role::stage);
    EdgeIndex edge = link(board, stage);

    SmallNode() {
        device(board).has_board = true;
        readout(board).slots = readout(board).free_slots = 64;
        deliver(100);
        source().flags = SourceCounts::has_sequence;
    }

    SourceCounts& source() { return readout(board).sources[0].counts; }

    void deliver(std::uint64_t frames) {
        publish(board, frames);
        cell(readout(board).tally, edge, Fate::delivered) += frames;
        device(stage).held += frames;
    }

    void keep_running() {
        status.state = NodeState::running;
        status.complete = false;
        device(board).state = device(stage).state = DeviceState::running;
        device(board).outputs.resize(1);
        device(stage).inputs.resize(1);
    }

    void count(std::string_view name, std::uint64_t value, CounterKind kind = CounterKind::counter) {
        std::erase_if(device(board).counters, [name](const CounterReading& old) { return old.name == name; });
        device(board).counters.push_back({std::string(name), "", kind, value});
    }

    void skip(std::uint64_t frames) { source().missing = source().missing_for_good = frames; }

    void drop_at_channel(std::string_view reason, Delivery delivery = Delivery::expected) {
        device(stage).channels = {{.server = stage, .delivery = delivery, .dropped = {{reason, 1}}}};
    }

    void cut_short(std::uint64_t in_flight, std::uint64_t stored) {
        status.complete = false;
        status.topology.devices[stage].role = Role::sink;
        publish(board, in_flight);
        readout(board).in_flight = in_flight;
        device(stage).held += stored;
    }

    /// Makes the run lose one unit of that kind, and nothing else.
    void lose(const LossKind& kind) {
        const std::map<std::string_view, std::uint64_t*> totals{
            {"pool_full", &readout(board).pool_full},
            {"too_large", &readout(board).too_large},
            {"malformed", &readout(board).malformed},
            {"skipped_bytes", &readout(board).skipped_bytes},
            {"interruptions", &readout(board).interruptions}};
        const std::map<std::string_view, ReleaseReason> uses{{"late", ReleaseReason::late},
                                                             {"evicted", ReleaseReason::evicted},
                                                             {"malformed", ReleaseReason::malformed},
                                                             {"repeated", ReleaseReason::repeated}};
        const std::map<std::string_view, Fate> fates{{"dead_lettered", Fate::dead_lettered},
                                                     {"filtered", Fate::filtered},
                                                     {"receiver_gone", Fate::receiver_gone},
                                                     {"queue_full", Fate::queue_full}};
        if (kind.origin != LossKind::Origin::accounts) {
            count(kind.name, 1);
        } else if (totals.contains(kind.name) && !(uses.contains(kind.name) && kind.effect == failed)) {
            *totals.at(kind.name) = 1;
            source().frames += readout(board).pool_full;
        } else if (uses.contains(kind.name)) {
            hold_frames(uses.at(kind.name));
        } else if (kind.effect == chosen && kind.name != "filtered" && fates.contains(kind.name)) {
            const EdgeIndex lossy = offer_copy();
            ++cell(device(board).copies, lossy, fates.at(kind.name));
        } else if (fates.contains(kind.name)) {
            publish(board, 1);
            ++cell(readout(board).tally, edge, fates.at(kind.name));
        } else if (kind.name == "sender_restarted") {
            offer_copy();
            device(board).restarts = 1;
        } else if (kind.name == "abandoned") {
            cut_short(1, 0);
        } else if (kind.name == "no_subscriber") {
            device(stage).sends_unconfirmed = true;
            publish(board, 1);
            ++cell(readout(board).tally, edge, Fate::no_subscriber);
        } else if (kind.name == "channel_restarts") {
            device(stage).channel_restarts = 1;
        } else if (kind.name == "corrupt") {
            ++cell(readout(board).tally, edge, Fate::corrupt);
        } else if (kind.name == "missing") {
            skip(1);
        } else if (kind.name == "no_data") {
            device(add("mute", Role::readout)).has_board = true;
        } else {
            drop_at_channel(kind.name, kind.effect == chosen ? Delivery::optional : Delivery::expected);
        }
    }

private:
    void hold_frames(ReleaseReason one) {
        status.topology.devices[stage].holds_frames = true;
        device(stage).readout = ReadoutStatus{.has_sources = false};
        HoldingCounts& holding_counts = device(stage).holding_counts.emplace(HoldingCounts{.taken = 100});
        holding_counts.uses[static_cast<std::size_t>(ReleaseReason::combined)] = 99;
        holding_counts.uses[static_cast<std::size_t>(one)] = 1;
    }

    /// Adds a lossy link, on which all copies but one are delivered.
    EdgeIndex offer_copy() {
        const DeviceIndex viewer = add("viewer", Role::sink);
        const EdgeIndex lossy = link(board, viewer, 1, WhenFull::drop_newest);
        cell(readout(board).tally, lossy, Fate::offered) = 100;
        cell(device(board).copies, lossy, Fate::delivered) = device(viewer).held = 99;
        return lossy;
    }
};

class EachKind : public testing::TestWithParam<std::size_t>, protected SmallNode {
protected:
    EachKind() { lose(kind); }

    const LossKind& kind = loss_kinds()[GetParam()];
};

TEST_P(EachKind, ReachesEachViewUnderItsNameAlone) {
    const Assessment assessment = read_assessment(parse_json(to_json(make_report(status))));
    ASSERT_EQ(assessment.losses.size(), 1U) << to_json(make_report(status));
    const Loss& loss = assessment.losses.front();
    EXPECT_EQ(loss, (Loss{loss.device, std::string(kind.name), 1, kind.effect}));
    const std::string_view quality = kind.effect == chosen ? "good" : to_text(kind.effect);
    EXPECT_EQ(to_text(assessment.quality), quality);

    const std::string line =
        fmt::format("{}: 1 {} ({}). {}\n", loss.device, kind.name, kind.unit, kind.sentence);
    EXPECT_THAT(summary_text(status), HasSubstr(line));
    EXPECT_EQ(summary_text(status).find("accounted for") != std::string::npos, kind.effect == chosen);
    EXPECT_EQ(progress_text(status, status, 200).find(kind.name) != std::string::npos, kind.effect != chosen);
    EXPECT_THAT(metrics_text(status),
                HasSubstr(fmt::format(
                    R"(weir_losses_total{{node="lab",device="{}",kind="{}",effect="{}",unit="{}"}} 1)",
                    loss.device, kind.name, to_text(kind.effect), kind.unit)));
    EXPECT_THAT(metrics_text(status), HasSubstr(fmt::format(R"(quality="{}"}} 1)", quality)));

    Observer observer;
    testing::internal::CaptureStderr();
    observer.look(status, now());
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr(line));
    observer.complete(status);
    ASSERT_EQ(status.events.size(), 1U);
    EXPECT_EQ(status.events[0].device + ": " + status.events[0].text + '\n', line);
}

TEST_P(EachKind, FailsTheRunByItsEffectOrByItsName) {
    EXPECT_EQ(failures(status).size(), kind.effect == failed ? 1U : 0U);
    EXPECT_THAT(fail_on_words(), testing::Contains(kind.name));
    status.fail_on.words = {std::string(kind.name)};
    EXPECT_THAT(failures(status), ElementsAre(HasSubstr(fmt::format("(fail_on: {})", kind.name))));
    EXPECT_THAT(summary_text(status), Not(HasSubstr("accounted for")));
    status.fail_on.words = {"none"};
    EXPECT_THAT(failures(status), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Losses, EachKind, testing::Range(std::size_t{0}, loss_kinds().size()),
                         [](const testing::TestParamInfo<std::size_t>& row) {
                             const LossKind& kind = loss_kinds()[row.param];
                             return fmt::format("{}_{}", kind.name, to_text(kind.effect));
                         });

class Losses : public testing::Test, protected SmallNode {
protected:
    std::uint64_t listed(std::string_view kind) const {
        const std::vector<Loss> losses = assess(status).losses;
        const auto found = std::ranges::find(losses, kind, &Loss::kind);
        return found != losses.end() ? found->count : 0;
    }

    /// Lets the observer look for that long, and returns what it has logged.
    std::string watch(Duration span) {
        testing::internal::CaptureStderr();
        for (const Instant end = time + span; time < end; time += Observer::interval) {
            observer.look(status, time);
        }
        observer.complete(status);
        return testing::internal::GetCapturedStderr();
    }

    Observer observer;
    Instant time = now();
};

TEST_F(Losses, AHealthyRunIsGoodAndAnErrorAloneFailsIt) {
    EXPECT_EQ(assess(status), Assessment());
    EXPECT_THAT(summary_text(status), HasSubstr("every frame is accounted for"));
    status.errors = {"on_close failed"};
    EXPECT_EQ(assess(status), (Assessment{Quality::failed, {}}));
}

TEST_F(Losses, AnUnknownEffectIsRefused) {
    EXPECT_THROW(read_assessment(parse_json(R"({"quality": "fine"})")), Error);
    EXPECT_THROW(read_assessment(parse_json(R"({"quality": "good", "losses": [{"kind": "late"}]})")), Error);
}

TEST_F(Losses, MissingLeavesOutWhatThisHostDropped) {
    skip(23);
    count("kernel_drops", 15);
    count("nic_drops", 5);
    EXPECT_EQ(listed("missing"), 3U);
    count("datagrams", 25);
    skip(83);
    EXPECT_EQ(listed("missing"), 3U) << "each datagram holds four frames";
    readout(board).too_large = 4;
    count("datagrams", 26);
    skip(87);
    EXPECT_EQ(listed("missing"), 3U) << "the tracker never saw these";
}

TEST_F(Losses, DropsAtTheEndHideNoEarlierGap) {
    skip(3);
    count("kernel_drops", 500);
    count("trailing_drops", 500, CounterKind::gauge);
    EXPECT_EQ(listed("missing"), 3U);
    EXPECT_EQ(listed("kernel_drops"), 500U);
}

TEST_F(Losses, FailOnMissingTakesAGapThatTheKernelMade) {
    skip(5);
    count("kernel_drops", 5);
    status.fail_on.words = {"missing"};
    EXPECT_THAT(failures(status), ElementsAre("board: 5 kernel_drops (fail_on: missing)"));
}

TEST_F(Losses, AResetIsNoLossButCanFailARun) {
    source().resets = 2;
    EXPECT_EQ(assess(status), Assessment());
    EXPECT_THAT(failures(status), IsEmpty());
    status.fail_on.words = {"resets"};
    EXPECT_THAT(failures(status), ElementsAre("board: 2 resets (fail_on: resets)"));
}

TEST_F(Losses, APluginsCounterIsNoLossForSharingANameWithTheLedger) {
    count("late", 4);
    count("incomplete", 4, CounterKind::gauge);
    EXPECT_EQ(assess(status), Assessment());
}

TEST_F(Losses, AChannelsDropIsNoLossIfTheLedgerHasItOrItIsTheDevicesOwnMessage) {
    drop_at_channel("peer_gone", Delivery::in_ledger);
    EXPECT_EQ(assess(status), Assessment());
    drop_at_channel("own");
    EXPECT_EQ(assess(status), Assessment());
}

TEST_F(Losses, ARunningNodeWaitsForLateFramesAndForItsFirst) {
    keep_running();
    DeviceStatus& mute = device(add("mute", Role::readout));
    mute.has_board = true;
    mute.state = DeviceState::running;
    source().missing = 1;
    EXPECT_EQ(assess(status), Assessment());
}

TEST_F(Losses, LiveMissingNeitherFallsNorTakesInKernelDrops) {
    keep_running();
    skip(3);
    watch(1s);
    EXPECT_EQ(listed("missing"), 3U);
    // First the drops are counted before their gap shows, and then after it.
    for (const auto& [drops, gaps] :
         {std::pair(50U, 3U), {50U, 53U}, {50U, 53U}, {50U, 73U}, {70U, 73U}, {70U, 73U}}) {
        count("kernel_drops", drops);
        skip(gaps);
        watch(Observer::interval);
        EXPECT_EQ(listed("missing"), 3U);
    }
}

TEST_F(Losses, FramesThatAreStoredButNeverCompletedAreNotLost) {
    cut_short(10, 4);
    EXPECT_EQ(listed("abandoned"), 6U);

    device(stage).state = DeviceState::failed;
    cell(readout(board).tally, edge, Fate::receiver_gone) = std::exchange(readout(board).in_flight, 0);
    EXPECT_THAT(assess(status).losses, ElementsAre(Loss{"stage", "receiver_gone", 6, failed}));
}

TEST_F(Losses, ALossThatIsTakenBackLeavesTheListButNoMetricFalls) {
    keep_running();
    count("unwritten", 9);
    watch(1s);
    count("unwritten", 0);
    watch(1s);
    EXPECT_EQ(assess(status), Assessment());
    EXPECT_THAT(metrics_text(status), HasSubstr(R"(kind="unwritten",effect="failed",unit="frames"} 9)"));
    EXPECT_THAT(metrics_text(status),
                HasSubstr(R"(weir_readout_unwritten_total{node="lab",device="board"} 9)"));
}

TEST_F(Losses, EachBurstIsLoggedAndASteadyLossDoesNotFlood) {
    keep_running();
    for (const std::uint64_t drops : {1U, 2U}) {
        count("kernel_drops", drops);
        EXPECT_THAT(watch(2s), HasSubstr(fmt::format("board: {} kernel_drops", drops)));
    }
    std::string log;
    for (std::uint64_t drops = 3; drops <= 100; ++drops) {
        count("kernel_drops", drops);
        deliver(1);
        log += watch(Observer::interval);
    }
    EXPECT_EQ(std::ranges::count(log, '\n'), 1);
    EXPECT_THAT(watch(1s), HasSubstr("board: 100 kernel_drops"));
    EXPECT_EQ(status.events.size(), 1U);
}

TEST_F(Losses, SilenceIsToldButIsNoLoss) {
    keep_running();
    EXPECT_EQ(watch(4s), "");
    EXPECT_THAT(watch(2s), HasSubstr("board: the board is silent"));
    EXPECT_EQ(watch(2min), "");
    EXPECT_EQ(assess(status), Assessment());
    deliver(1);
    EXPECT_THAT(watch(1s), HasSubstr("board: the board sends again"));
    EXPECT_FALSE(make_report(status)["devices"]["board"].has("silent_seconds"));
    EXPECT_EQ(status.events.size(), 2U);
}

TEST_F(Losses, ABoardThatIsPausedOrHeldBackIsNotSilent) {
    keep_running();
    readout(board).free_slots = 0;
    EXPECT_EQ(watch(1min), "");
    readout(board).free_slots = 64;
    status.state = NodeState::paused;
    EXPECT_EQ(watch(1min), "");
}

TEST_F(Losses, EachNoticeBecomesOneEvent) {
    keep_running();
    Notices notices;
    for (const std::string_view text : {"first", "second"}) {
        notices.add(text);
        device(stage).notices = notices.read();
        watch(1s);
    }
    EXPECT_THAT(status.events, ElementsAre(testing::Field(&NodeEvent::text, "first"),
                                           testing::Field(&NodeEvent::text, "second")));
    EXPECT_EQ(assess(status), Assessment());
}

}  // namespace
}  // namespace weir
