#include "monitoring/ledger.h"

#include <gtest/gtest.h>

#include "made_up_node.h"
#include "monitoring/assessment.h"
#include "monitoring/report.h"

namespace weir {
namespace {

using namespace monitoring;

using Lines = std::vector<std::string>;

class LedgerTest : public testing::Test, protected BusyNode {
protected:
    Lines imbalances() const { return make_ledger(status).imbalances; }
    bool balanced() const { return make_ledger(status).balanced(); }
    std::string dropped_at(std::string_view name) const {
        return to_json(make_report(status)["devices"][name]["dropped"]);
    }
};

TEST_F(LedgerTest, BalancesOverFanOutFanInAndCopies) {
    const Ledger ledger = make_ledger(status);
    EXPECT_EQ(ledger.imbalances, Lines());
    EXPECT_EQ(ledger.streams.at(0).branches.size(), 4U)
        << "what is below the lossy link belongs to the copies";
    EXPECT_EQ(ledger.copies.at(0).branches.size(), 2U);
    EXPECT_EQ(ledger.devices[left].frames_in, 60U);
    EXPECT_EQ(ledger.devices[left].frames_out, 40U);
    EXPECT_EQ(ledger.devices[left].filtered, 20U);
    EXPECT_EQ(ledger.devices[disk].frames_in, 70U);
    EXPECT_EQ(ledger.devices[thin].frames_in, 25U);
    EXPECT_EQ(ledger.devices[thin].total_dropped(), 75U);
    EXPECT_EQ(ledger.devices[viewer].frames_out, 5U);
}

TEST_F(LedgerTest, AnyOneCountThatIsOffByOneUnbalancesIt) {
    std::vector<std::uint64_t*> counts = {&readout(board).published, &readout(board).in_flight,
                                          &readout(board).pool_full, &readout(board).sources[0].counts.frames,
                                          &device(disk).held,        &device(viewer).held};
    stream.resize(status.topology.edges.size());
    for (std::size_t fate = 0; fate < tallied_fates; ++fate) {
        if (is_exclusive(static_cast<Fate>(fate))) {
            for (FateCounts& edge : stream) {
                counts.push_back(&edge[fate]);
            }
            for (FateCounts& edge : copies) {
                counts.push_back(&edge[fate]);
            }
        }
    }
    for (std::size_t i = 0; i < counts.size(); ++i) {
        const std::uint64_t right_value = *counts[i];
        *counts[i] = right_value + 1;
        EXPECT_FALSE(balanced()) << "one more in count " << i;
        *counts[i] = right_value == 0 ? 2 : right_value - 1;
        EXPECT_FALSE(balanced()) << "one less in count " << i;
        *counts[i] = right_value;
    }
    EXPECT_TRUE(balanced());
}

TEST_F(LedgerTest, NamesTheLinkThatLostAFrame) {
    --cell(stream, left_to_disk, Fate::delivered);
    --device(disk).held;
    EXPECT_EQ(imbalances(),
              Lines{"stream of 'board', left -> disk: 40 frames were sent, but 39 have an outcome "
                    "and 0 are in flight"});
    EXPECT_EQ(failures(status).size(), 1U);
}

TEST_F(LedgerTest, OneStreamsSurplusDoesNotHideAnothersLoss) {
    MadeUpNode node;
    const DeviceIndex first = node.add("first", Role::readout);
    const DeviceIndex second = node.add("second", Role::readout);
    const DeviceIndex sink = node.add("disk", Role::sink);
    node.publish(first, 10);
    node.publish(second, 10);
    cell(node.readout(first).tally, node.link(first, sink), Fate::delivered) = 9;
    cell(node.readout(second).tally, node.link(second, sink), Fate::delivered) = 11;
    node.device(sink).held = 20;
    EXPECT_EQ(make_ledger(node.status).imbalances.size(), 2U);
}

TEST_F(LedgerTest, CorruptIsAMarkAndNoFate) {
    cell(stream, to_left, Fate::corrupt) = 3;
    EXPECT_TRUE(balanced());
    EXPECT_EQ(make_ledger(status).devices[left].corrupt, 3U);
    EXPECT_EQ(failures(status), Lines());
    status.fail_on.words = {"corrupt"};
    EXPECT_EQ(failures(status), Lines{"left: 3 corrupt (fail_on: corrupt)"});
}

TEST_F(LedgerTest, FramesInFlightBalanceOnlyUntilTheRunIsComplete) {
    publish(board, 8);
    readout(board).in_flight = 8;
    EXPECT_EQ(imbalances(), Lines{"stream of 'board': the run is complete, but 8 frames are in flight"});
    keep_running();
    EXPECT_TRUE(balanced());
}

TEST_F(LedgerTest, PagesReadAtDifferentMomentsBalance) {
    keep_running();
    ++readout(board).sources[0].counts.frames;
    for (const std::uint64_t other : {60U, 90U}) {
        device(disk).held = other;
        cell(copies, to_thin, Fate::queue_full) = other;
        EXPECT_EQ(imbalances(), Lines());
    }
    --cell(stream, to_left, Fate::filtered);
    EXPECT_FALSE(balanced());
}

TEST_F(LedgerTest, ANodeWithoutCommitsBalances) {
    keep_running();
    device(board).readout.reset();
    copies.clear();
    EXPECT_TRUE(balanced());
    device(board).readout.emplace();
    EXPECT_TRUE(balanced());
}

TEST_F(LedgerTest, ASinkMayHoldMoreOnlyAfterARestartOrLostCopies) {
    ++device(disk).held;
    EXPECT_EQ(imbalances(), Lines{"device 'disk': 70 frames were delivered to it, but it holds 71"});
    device(left).restarts = 1;
    EXPECT_TRUE(balanced());

    device(left).restarts = 0;
    --cell(copies, to_thin, Fate::queue_full);
    ++cell(copies, to_thin, Fate::receiver_gone);
    EXPECT_FALSE(balanced()) << "the disk gets no copies";
    --device(disk).held;
    ++device(viewer).held;
    EXPECT_TRUE(balanced());
}

TEST_F(LedgerTest, ASinkMayHoldLessOnlyOfCopiesAfterARestart) {
    device(board).restarts = 1;
    --device(viewer).held;
    EXPECT_TRUE(balanced());
    --device(disk).held;
    EXPECT_FALSE(balanced());
    status.complete = false;
    EXPECT_FALSE(balanced()) << "a forced stop excuses no loss";
}

TEST_F(LedgerTest, MissingCopiesAreInFlightOrDiedWithTheirSender) {
    cell(copies, to_thin, Fate::queue_full) -= 4;
    EXPECT_EQ(imbalances(), Lines{"copies of 'board', board -> thin: 100 were sent, but 96 have an outcome"});

    status.complete = false;
    EXPECT_TRUE(balanced());
    EXPECT_EQ(make_ledger(status).copies.at(0).branches.at(0).in_flight, 4U);

    status.complete = true;
    device(board).restarts = 1;
    EXPECT_EQ(dropped_at("thin"), R"({"queue_full":71,"sender_restarted":4})");
    EXPECT_EQ(failures(status), Lines());

    keep_running();
    EXPECT_EQ(dropped_at("thin"), R"({"queue_full":71})") << "they may yet arrive, and no counter may fall";
}

TEST_F(LedgerTest, AHalfCountedCompletionOfCopiesIsExcusedOnlyLiveOrByADeath) {
    --cell(copies, to_viewer, Fate::delivered);
    EXPECT_FALSE(balanced());
    device(board).restarts = 1;
    EXPECT_EQ(imbalances(), Lines());

    device(board).restarts = 0;
    keep_running();
    EXPECT_EQ(imbalances(), Lines());
    cell(copies, to_viewer, Fate::delivered) += 2;
    EXPECT_EQ(imbalances(), Lines());
}

TEST_F(LedgerTest, CopiesOfCopiesHaveAnAccountOfTheirOwn) {
    status.topology.edges[to_viewer].when_full = WhenFull::latest;
    cell(copies, to_viewer, Fate::delivered) = 0;
    cell(copies, to_viewer, Fate::offered) = 5;
    cell(device(thin).copies, to_viewer, Fate::delivered) = 2;
    cell(device(thin).copies, to_viewer, Fate::queue_full) = 3;
    device(viewer).held = 2;
    EXPECT_EQ(imbalances(), Lines());
    EXPECT_EQ(make_ledger(status).copies.size(), 2U);
    EXPECT_EQ(dropped_at("viewer"), R"({"queue_full":3})");
}

TEST_F(LedgerTest, ALinkThatBlocksDropsOnlyForAReceiverThatFailed) {
    --cell(stream, to_right, Fate::filtered);
    ++cell(stream, to_right, Fate::receiver_gone);
    EXPECT_EQ(failures(status), Lines{"right: 1 dropped as receiver_gone (fail_on: dropped)"});

    --cell(stream, to_left, Fate::filtered);
    ++cell(stream, to_left, Fate::queue_full);
    EXPECT_FALSE(balanced());
}

TEST_F(LedgerTest, FailOnChoosesWhichCountsFailARun) {
    EXPECT_EQ(failures(status), Lines()) << "drops on a lossy link never do";
    readout(board).pool_full = 1200;
    readout(board).malformed = 2;
    readout(board).sources = {
        {"board", {}, {.flags = SourceCounts::has_sequence, .frames = 1300, .missing = 3}}};
    --cell(stream, to_left, Fate::filtered);
    ++cell(stream, to_left, Fate::dead_lettered);
    device(right).counters = {{.name = "incomplete", .value = 4}};
    EXPECT_EQ(failures(status), (Lines{"board: 1,200 dropped as pool_full (fail_on: dropped)",
                                       "left: 1 dead_lettered (fail_on: dead_lettered)"}));

    status.fail_on.words = {"missing", "malformed", "incomplete"};
    status.errors = {"on_close failed"};
    EXPECT_EQ(failures(status), (Lines{"on_close failed", "board: 3 missing (fail_on: missing)",
                                       "board: 2 malformed (fail_on: malformed)",
                                       "right: 4 incomplete (fail_on: incomplete)"}));
}

}  // namespace
}  // namespace weir
