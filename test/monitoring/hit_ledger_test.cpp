#include <gtest/gtest.h>

#include "made_up_node.h"
#include "monitoring/assessment.h"
#include "monitoring/ledger.h"

namespace weir {
namespace {

/// A decode pushes 1,000 hits to two filters, which keep 700. A sort finds 5 late, and a disk stores the
/// rest. The frames are left out, since the hits have counts of their own.
class HitLedger : public testing::Test, protected MadeUpNode {
protected:
    HitLedger() {
        device(decode).counters = {{.name = "decoded", .value = 1000}};
        readout(decode).hits = 1000;
        cell(readout(decode).tally, to_left, Fate::hits_kept) = 400;
        cell(readout(decode).tally, to_left, Fate::hits_cut) = 200;
        cell(readout(decode).tally, to_right, Fate::hits_kept) = 300;
        cell(readout(decode).tally, to_right, Fate::hits_cut) = 100;
        cell(readout(decode).tally, left_to_sort, Fate::hits_kept) = 400;
        cell(readout(decode).tally, right_to_sort, Fate::hits_kept) = 300;
        device(sort).holding_counts->hits = 700;
        device(sort).counters = {{.name = "late", .value = 5}};
        readout(sort).hits = 695;
        cell(readout(sort).tally, to_disk, Fate::hits_kept) = 695;
    }

    DeviceIndex add_holding_stage(const std::string& name) {
        const DeviceIndex index = add(name, Role::stage);
        status.topology.devices[index].holds_frames = true;
        device(index).readout = ReadoutStatus{.has_sources = false};
        device(index).holding_counts.emplace();
        return index;
    }

    /// The counts of a branch that are not 0.
    std::string counts(std::size_t branch = 0) const {
        const Ledger ledger = make_ledger(status);
        std::string text = ends_label(status.topology, ledger.hits.at(branch));
        for (const auto& [name, hits] : ledger.hits.at(branch).counts()) {
            text += hits != 0 ? " " + std::string(name) + "=" + std::to_string(hits) : "";
        }
        return text;
    }

    bool hits_balance() const {
        return std::ranges::none_of(make_ledger(status).imbalances, [](const std::string& line) {
            return line.find(" hits") != std::string::npos;
        });
    }

    DeviceIndex decode = add_holding_stage("decode");
    DeviceIndex left = add("left", Role::stage);
    DeviceIndex right = add("right", Role::stage);
    DeviceIndex sort = add_holding_stage("sort");
    DeviceIndex disk = add("disk", Role::sink);
    EdgeIndex to_left = link(decode, left);
    EdgeIndex to_right = link(decode, right);
    EdgeIndex left_to_sort = link(left, sort);
    EdgeIndex right_to_sort = link(right, sort);
    EdgeIndex to_disk = link(sort, disk);
};

TEST_F(HitLedger, CutHitsAreChosenAndLateOnesFailTheRun) {
    EXPECT_TRUE(make_ledger(status).balanced());
    EXPECT_EQ(counts(), "disk decoded=1000 stored=695 cut=300 late=5");
    EXPECT_EQ(assess(status).losses, (std::vector<Loss>{{"left", "cut", 200, LossEffect::chosen},
                                                        {"right", "cut", 100, LossEffect::chosen},
                                                        {"sort", "late", 5, LossEffect::failed}}));
}

TEST_F(HitLedger, AnyOneCountThatIsOffByOneFailsTheRun) {
    device(sort).counters[0].value = 0;
    readout(sort).hits = cell(readout(sort).tally, to_disk, Fate::hits_kept) = 700;
    ASSERT_TRUE(failures(status).empty());
    for (std::uint64_t* count :
         {&device(decode).counters[0].value, &readout(decode).hits,
          &cell(readout(decode).tally, to_left, Fate::hits_kept),
          &cell(readout(decode).tally, to_right, Fate::hits_cut),
          &cell(readout(decode).tally, left_to_sort, Fate::hits_kept), &device(sort).holding_counts->hits,
          &readout(sort).hits, &cell(readout(sort).tally, to_disk, Fate::hits_kept)}) {
        const std::uint64_t right_value = *count;
        for (const std::uint64_t wrong_value : {right_value - 1, right_value + 1}) {
            *count = wrong_value;
            EXPECT_FALSE(hits_balance() || failures(status).empty()) << wrong_value;
        }
        *count = right_value;
    }
}

TEST_F(HitLedger, HitsInADeadLetteredFrameAreDropped) {
    cell(readout(decode).tally, to_left, Fate::hits_cut) -= 40;
    cell(readout(decode).tally, to_left, Fate::dead_lettered) = 1;
    EXPECT_TRUE(hits_balance());
    EXPECT_EQ(counts(), "disk decoded=1000 stored=695 cut=260 late=5 dropped=40");
}

TEST_F(HitLedger, HitsWithoutAnOutcomeAreInFlightDuringTheRun) {
    status.complete = false;
    cell(readout(sort).tally, to_disk, Fate::hits_kept) = 600;
    EXPECT_TRUE(hits_balance());
    EXPECT_EQ(counts(), "disk decoded=1000 stored=600 cut=300 late=5 in_flight=95");
}

TEST_F(HitLedger, EachEndHasItsOwnBranch) {
    const EdgeIndex to_viewer = link(decode, add("viewer", Role::sink), 1, WhenFull::drop_newest);
    cell(device(decode).copies, to_viewer, Fate::hits_kept) = 30;
    cell(device(decode).copies, to_viewer, Fate::queue_full) = 9;
    EXPECT_TRUE(hits_balance());
    EXPECT_EQ(counts(0), "disk decoded=1000 stored=695 cut=300 late=5");
    EXPECT_EQ(counts(1), "viewer decoded=1000 stored=30 dropped=970");
}

TEST_F(HitLedger, WaysThatMeetAgainCountAsCopies) {
    const EdgeIndex direct = link(decode, disk, 1);
    cell(readout(decode).tally, direct, Fate::hits_kept) = 1000;
    EXPECT_TRUE(hits_balance());
    EXPECT_EQ(counts(), "disk decoded=1000 copied=1000 stored=1695 cut=300 late=5");
}

}  // namespace
}  // namespace weir
