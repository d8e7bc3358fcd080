#include "transport/link/outputs.h"

#include <gtest/gtest.h>

#include <map>

#include "support/bench_wiring.h"
#include "transport/link/inputs.h"

namespace weir {
namespace {

using namespace transport;

using Numbers = std::vector<std::uint64_t>;

/// A device's two sides, driven by the test.
struct Device : BatchListener {
    Device(const Topology& topology, DeviceIndex self, Waiter& waiter)
        : bench(topology, self, waiter),
          outputs(bench.links, *this),
          inputs(bench.links, [this](const Origin& origin) { outputs.retire(origin); }) {}

    void batch_done(const Receipt& receipt, std::span<const Outcome> outcomes) override {
        if (receipt.link != 0) {
            inputs.complete(receipt, outcomes);
        }
        for (const Outcome& outcome : outcomes) {
            tally[{outcome.edge, outcome.fate}] += outcome.count;
        }
        ++done;
    }

    /// Takes all that has come, and returns what the frames hold. A device with outputs forwards them.
    Numbers take() {
        Numbers numbers;
        for (Inputs::Delivery delivery{}; inputs.receive(delivery);) {
            const Batch batch = delivery.received.batch();
            numbers.push_back(load<std::uint64_t>((batch.is_note() ? batch.note() : batch.frame(0)).data()));
            floors.push_back(batch.floor());
            branches.push_back(batch.branch());
            const PendingId job = outputs.pending().open(*delivery.received.origin, delivery.receipt);
            outputs.pending().add(
                job, {batch.size(), delivery.edge, outputs.empty() ? Fate::delivered : Fate::forwarded});
            outputs.send(job, batch);
            outputs.pending().release(job);
        }
        return numbers;
    }

    void settle() {
        outputs.poll();
        inputs.flush();
    }

    test::BenchWiring bench;
    Outputs outputs;
    Inputs inputs;
    std::map<std::pair<EdgeIndex, Fate>, std::uint64_t> tally;
    std::uint64_t done = 0;
    Numbers floors;
    Numbers branches;
};

class Lanes : public testing::Test {
protected:
    void build(std::vector<Edge> edges) {
        topology_ = {{{"a"}, {"b"}, {"c"}, {"d"}}, std::move(edges)};
        for (DeviceIndex index = 0; index < 4; ++index) {
            devices_[index] = std::make_unique<Device>(topology_, index, waiters_[index]);
        }
        for (std::size_t edge = 0; edge < topology_.edges.size(); ++edge) {
            connect(static_cast<EdgeIndex>(edge));
        }
    }

    void connect(EdgeIndex edge) {
        auto [sending, receiving] = MessageSocket::make_pair();
        at(topology_.edges[edge].from).outputs.connect(edge, std::move(sending), ++connections_);
        at(topology_.edges[edge].to).inputs.connect(edge, std::move(receiving), connections_);
    }

    /// Device 0 sends frames that hold their own numbers.
    void send(std::uint64_t count, HandleKind kind = HandleKind::uniform) {
        for (; count > 0; --count, ++next_) {
            store(origin_->pool->bytes().data() + next_ * 8, next_);
            const std::uint32_t frames = kind == HandleKind::note ? 0 : 1;
            // A note with a length would be an unframed one, which goes to one receiver.
            const std::uint32_t length = 8 * frames;
            const PendingId job = at(0).outputs.pending().open(origin_, {});
            at(0).outputs.send(job,
                               origin_->view({next_, next_, next_ * 8, 0, 8, frames, length, 8, 0, kind}));
            at(0).outputs.pending().release(job);
        }
    }

    /// The device takes and completes all that it is given, until no more comes.
    Numbers drain(DeviceIndex device) {
        Numbers all;
        for (Numbers more; !(more = at(device).take()).empty(); at(0).settle()) {
            all.insert(all.end(), more.begin(), more.end());
            at(device).settle();
        }
        return all;
    }

    void read_sockets(DeviceIndex device) { waiters_[device].wait(now()); }
    Device& at(DeviceIndex device) { return *devices_[device]; }
    std::uint64_t counted(EdgeIndex edge, Fate fate) { return at(0).tally[{edge, fate}]; }

    Topology topology_;
    std::array<Waiter, 4> waiters_;
    std::array<std::unique_ptr<Device>, 4> devices_;
    std::shared_ptr<Origin> origin_ = std::make_shared<Origin>(Origin{{1}, 0, make_pool("test", 64 * kib)});
    ConnectionId connections_ = 0;
    std::uint64_t next_ = 0;
};

TEST_F(Lanes, PushTakesTurnsAndThenFavoursTheReceiverWithCredit) {
    build({{.from = 0, .to = 1, .queue = 4}, {.from = 0, .to = 2, .queue = 4}});
    send(4);
    EXPECT_EQ(drain(1), (Numbers{0, 2}));
    send(2);
    EXPECT_EQ(drain(1), (Numbers{4, 5}));
    EXPECT_EQ(drain(2), (Numbers{1, 3}));
}

TEST_F(Lanes, ANoteGoesToEveryPushReceiverAndIsNoTraffic) {
    build({{.from = 0, .to = 1}, {.from = 0, .to = 2}});
    send(1, HandleKind::note);
    EXPECT_EQ(drain(1), Numbers{0});
    EXPECT_EQ(at(0).done, 0U);
    EXPECT_EQ(drain(2), Numbers{0});
    EXPECT_EQ(at(0).done, 1U);
    EXPECT_EQ(at(0).bench.out[0].messages.get(), 0U);
}

TEST_F(Lanes, AJobIsDoneOnlyWhenEveryLaneHasCompleted) {
    build({{.from = 0, .to = 1, .queue = 2}, {.from = 0, .to = 2, .lane = 1, .queue = 2}});
    send(2);
    EXPECT_EQ(drain(1), (Numbers{0, 1}));
    EXPECT_FALSE(at(0).outputs.ready());
    EXPECT_EQ(at(0).done, 0U);
    EXPECT_EQ(drain(2), (Numbers{0, 1}));
    EXPECT_EQ(at(0).done, 2U);
    EXPECT_NE(at(1).branches[0], at(2).branches[0]);
}

TEST_F(Lanes, OutcomesComeBackThroughAStage) {
    build({{.from = 0, .to = 1}, {.from = 1, .to = 2}});
    send(3);
    EXPECT_EQ(drain(1), (Numbers{0, 1, 2}));
    EXPECT_EQ(at(0).done, 0U);
    EXPECT_EQ(drain(2), (Numbers{0, 1, 2}));
    at(1).settle();
    at(0).settle();
    EXPECT_EQ(counted(0, Fate::forwarded), 3U);
    EXPECT_EQ(counted(1, Fate::delivered), 3U);
}

TEST_F(Lanes, ADeadStagesFramesAreResentAtOnceButStayPinnedWhileAnyoneCanReadThem) {
    build({{.from = 0, .to = 1}, {.from = 0, .to = 3}, {.from = 1, .to = 2}});
    send(1);
    EXPECT_EQ(at(1).take(), Numbers{0});
    EXPECT_EQ(at(2).take(), Numbers{0});
    devices_[1].reset();
    read_sockets(0);
    at(0).settle();
    EXPECT_EQ(drain(3), Numbers{0});
    read_sockets(0);
    EXPECT_EQ(at(0).done, 0U);

    read_sockets(2);
    read_sockets(0);
    EXPECT_EQ(at(0).done, 1U);
    EXPECT_EQ(counted(1, Fate::delivered), 1U);
    EXPECT_EQ(counted(0, Fate::forwarded), 0U);
}

TEST_F(Lanes, FramesForAReceiverThatHasFailedForGoodAreCounted) {
    build({{.from = 0, .to = 1, .queue = 2}});
    send(3);
    devices_[1].reset();
    at(0).outputs.give_up(0);
    at(0).settle();
    read_sockets(0);
    EXPECT_EQ(counted(0, Fate::receiver_gone), 3U);
    EXPECT_TRUE(at(0).outputs.finish(now()));
}

struct Policy {
    WhenFull when_full;
    Numbers arrive;
};

class LossyLanes : public Lanes, public testing::WithParamInterface<Policy> {};

TEST_P(LossyLanes, AStuckReceiverPinsNothingAndEveryDropIsCounted) {
    build({{.from = 0, .to = 1, .when_full = GetParam().when_full, .queue = 4}});
    send(10);
    EXPECT_TRUE(at(0).outputs.ready());
    EXPECT_EQ(at(0).done, 10U);
    std::ranges::fill(origin_->pool->bytes(), std::byte{0xff});

    EXPECT_EQ(drain(1), GetParam().arrive);
    EXPECT_EQ(counted(0, Fate::offered), 10U);
    EXPECT_EQ(at(0).bench.copied(0, Fate::delivered), GetParam().arrive.size());
    EXPECT_EQ(at(0).bench.copied(0, Fate::queue_full), 10 - GetParam().arrive.size());
}

TEST_P(LossyLanes, CopiesThatADeadReceiverHeldAreCounted) {
    build({{.from = 0, .to = 1, .when_full = GetParam().when_full, .queue = 4}});
    send(2);
    devices_[1].reset();
    read_sockets(0);
    send(3);
    EXPECT_EQ(at(0).bench.copied(0, Fate::receiver_gone), 5U);
}

INSTANTIATE_TEST_SUITE_P(EveryPolicy, LossyLanes,
                         testing::Values(Policy{WhenFull::drop_newest, {0, 1, 2, 3}},
                                         Policy{WhenFull::drop_oldest, {0, 7, 8, 9}},
                                         Policy{WhenFull::latest, {0, 9}}));

TEST_F(Lanes, ALossyEdgesFloorNeverPassesACopyOnItsWay) {
    build({{.from = 0, .to = 1, .when_full = WhenFull::drop_newest}});
    send(3);
    drain(1);
    send(1);
    drain(1);
    EXPECT_EQ(at(1).floors, (Numbers{0, 0, 0, 2}));
}

}  // namespace
}  // namespace weir
