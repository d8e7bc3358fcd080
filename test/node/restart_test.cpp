#include <gtest/gtest.h>

#include "node/supervisor/restart_policy.h"

namespace weir {
namespace {

using namespace node;

using Death = RestartBudget::Death;

TEST(RestartBudget, BacksOffUntilItIsSpentAndProgressMakesItNew) {
    RestartBudget budget(3);
    EXPECT_EQ(budget.charge(Death::own), 0ms);
    EXPECT_EQ(budget.charge(Death::own), 40ms);
    EXPECT_EQ(budget.charge(Death::own), 80ms);
    EXPECT_EQ(budget.charge(Death::own), std::nullopt);
    budget.reset();
    EXPECT_EQ(budget.charge(Death::own), 0ms);
}

TEST(RestartBudget, KillsFromOutsideCostLessButAreNotFree) {
    RestartBudget budget(1);
    for (int kill = 0; kill < 10; ++kill) {
        EXPECT_EQ(budget.charge(Death::killed), 0ms);
    }
    EXPECT_EQ(budget.charge(Death::killed), std::nullopt);
}

TEST(PoisonTracker, OnlyAFrameThatFailsAloneThreeTimesIsCondemned) {
    PoisonTracker blame;
    for (int crash = 0; crash < 5; ++crash) {
        EXPECT_FALSE(blame.add({1, 100, 50}));
    }
    EXPECT_FALSE(blame.add({1, 120, 1}));
    EXPECT_FALSE(blame.add({2, 120, 1}));
    EXPECT_FALSE(blame.add({1, 120, 1}));
    EXPECT_TRUE(blame.add({1, 120, 1}));
    EXPECT_EQ(blame.condemned(), 1U);
}

}  // namespace
}  // namespace weir
