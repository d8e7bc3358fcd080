#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/error.h"
#include "core/waiter.h"
#include "transport/link/link.h"
#include "transport/link/pool.h"

namespace weir {
namespace {

using namespace transport;

Handle one_frame(std::uint32_t origin, std::uint64_t number, ByteCount offset) {
    return {.first = number, .offset = offset, .bytes = 8, .count = 1, .length = 8, .origin = origin};
}

bool accept_all(Ticket /*ticket*/, std::span<const Outcome> /*outcomes*/) {
    return true;
}

class Link : public testing::Test {
protected:
    std::pair<Fd, Fd> ends_ = MessageSocket::make_pair();
    Origin origin_{{7, "node", "board", "{}"}, 0, make_pool("test", 64 * kib)};
    LinkSender sender_{std::move(ends_.first), {.credit = 4, .edge = 1, .edges = 3}};
    LinkReceiver receiver_{std::move(ends_.second)};
    std::uint32_t attached_ = sender_.attach(origin_, 5);
    LinkReceiver::Received received_{};

    void SetUp() override { receiver_.read_socket(); }
};

TEST_F(Link, AHopCopiesNoPayload) {
    sender_.send(one_frame(attached_, 3, 128));
    ASSERT_TRUE(receiver_.receive(received_));
    // Written after the hop, and seen all the same.
    store<std::uint64_t>(origin_.pool->bytes().data() + 128, 42);
    const Batch batch = received_.batch();
    EXPECT_EQ(load<std::uint64_t>(batch.frame(0).data()), 42U);
    EXPECT_EQ(batch.stream().device, "board");
    EXPECT_EQ(batch.stream().format, "{}");
    EXPECT_EQ(batch.branch(), 5U);
}

TEST_F(Link, AReceiverCanNeitherWriteNorShrinkThePool) {
    sender_.send(one_frame(attached_, 0, 0));
    ASSERT_TRUE(receiver_.receive(received_));
    const SharedMemory& pool = *(*received_.origin)->pool;
    EXPECT_EQ(::mmap(nullptr, page_size, PROT_WRITE, MAP_SHARED, pool.fd(), 0), MAP_FAILED);
    EXPECT_NE(::mprotect(pool.bytes().data(), page_size, PROT_READ | PROT_WRITE), 0);
    EXPECT_LT(::pwrite(pool.fd(), "x", 1, 0), 0);
    EXPECT_NE(::ftruncate(pool.fd(), 0), 0);
}

TEST_F(Link, CreditComesBackInTheOrderOfCompletion) {
    std::vector<LinkReceiver::Received> held(4);
    for (LinkReceiver::Received& each : held) {
        sender_.send(one_frame(attached_, 0, 0));
        ASSERT_TRUE(receiver_.receive(each));
    }
    EXPECT_EQ(sender_.credit(), 0U);
    receiver_.complete(held[2], Fate::filtered);
    receiver_.flush();
    std::vector<Ticket> completed;
    sender_.reap([&](Ticket ticket, std::span<const Outcome> outcomes) {
        completed.push_back(ticket);
        return outcomes.size() == 1 && outcomes[0].fate == Fate::filtered;
    });
    EXPECT_EQ(completed, std::vector{held[2].ticket});
    EXPECT_EQ(sender_.open_tickets(), (std::vector{held[0].ticket, held[1].ticket, held[3].ticket}));
}

TEST_F(Link, AHandleOutsideThePoolIsNeverRead) {
    sender_.send(one_frame(attached_, 0, 64 * kib - 7));
    EXPECT_FALSE(receiver_.receive(received_));
    EXPECT_TRUE(receiver_.closed());
    EXPECT_EQ(receiver_.fault(), "it sent a handle that does not fit its pool");
}

TEST_F(Link, OutcomesMustAddUpToTheHandle) {
    sender_.send(one_frame(attached_, 0, 0));
    ASSERT_TRUE(receiver_.receive(received_));
    receiver_.complete(received_.ticket, received_.stamp, std::array{Outcome{2, 1, Fate::delivered}});
    receiver_.flush();
    EXPECT_EQ(sender_.reap(accept_all), 0U);
    EXPECT_FALSE(sender_.fault().empty());
    EXPECT_EQ(sender_.open(), 1U);
}

TEST_F(Link, ATicketCannotCompleteTwice) {
    sender_.send(one_frame(attached_, 0, 0));
    ASSERT_TRUE(receiver_.receive(received_));
    receiver_.complete(received_);
    receiver_.complete(received_);
    receiver_.flush();
    EXPECT_EQ(sender_.reap(accept_all), 1U);
    EXPECT_FALSE(sender_.fault().empty());
    EXPECT_EQ(sender_.credit(), 4U);
}

TEST_F(Link, HandlesOfARetiredOriginComeBackUnread) {
    sender_.send(one_frame(attached_, 0, 0));
    sender_.retire(attached_);
    receiver_.read_socket();
    EXPECT_FALSE(receiver_.receive(received_));
    receiver_.flush();
    EXPECT_EQ(sender_.reap([](Ticket, auto outcomes) { return outcomes[0].fate == Fate::voided; }), 1U);
}

TEST_F(Link, ABusyReceiverIsNotAtFaultWhenManyStreamsBeginOrEnd) {
    std::vector<std::uint32_t> origins;
    while (origins.size() < 300) {
        if (sender_.credit() == 0) {
            receiver_.read_socket();
            sender_.reap(accept_all);
        }
        origins.push_back(sender_.attach(origin_, 5));
    }
    for (const std::uint32_t origin : origins) {
        sender_.retire(origin);
    }
    for (int round = 0; round < 400 && sender_.credit() == 0; ++round) {
        receiver_.read_socket();
        sender_.reap(accept_all);
    }
    EXPECT_EQ(sender_.fault(), "");
    EXPECT_EQ(receiver_.fault(), "");
    EXPECT_EQ(sender_.credit(), 4U);
}

TEST(LinkPeer, AnotherUsersSocketIsRefusedByBothEnds) {
    if (::geteuid() != 0) {
        GTEST_SKIP() << "only root can act as another user";
    }
    ASSERT_EQ(::seteuid(65534), 0);
    auto [one, other] = MessageSocket::make_pair();
    ASSERT_EQ(::seteuid(0), 0);
    EXPECT_THROW(LinkSender(std::move(one), {}), Error);
    EXPECT_EQ(LinkReceiver(std::move(other)).fault(), "it belongs to another user");
}

TEST(LinkRing, CompletionsBeyondTheRingWaitTheirTurn) {
    constexpr std::uint32_t credit = 3 * link::completion_capacity;
    auto [ours, theirs] = MessageSocket::make_pair();
    const Origin origin{{}, 0, make_pool("test", page_size)};
    LinkSender sender(std::move(ours), {.credit = credit});
    LinkReceiver receiver(std::move(theirs));
    const std::uint32_t attached = sender.attach(origin, 0);
    receiver.read_socket();
    for (LinkReceiver::Received received{}; sender.credit() != 0;) {
        sender.send(one_frame(attached, 0, 0));
        ASSERT_TRUE(receiver.receive(received));
        receiver.complete(received);
    }
    for (int round = 0; round < 3; ++round) {
        receiver.flush();
        EXPECT_EQ(sender.reap(accept_all), link::completion_capacity);
    }
    EXPECT_EQ(sender.credit(), credit);
}

/// One side of a `pair`, which is two links. It never spins, so each message crosses the sleep protocol, and
/// a lost wake-up would hang it. Returns how many messages came in order and intact.
std::uint64_t talk(Fd out, Fd in, std::uint64_t messages) {
    const Origin origin{{}, 0, make_pool("test", page_size)};
    LinkSender sender(std::move(out), {.credit = 2});
    LinkReceiver receiver(std::move(in));
    const std::uint32_t attached = sender.attach(origin, 0);
    Waiter waiter;
    for (const auto greeting = waiter.watch(receiver.socket_fd()); !receiver.connected();
         receiver.read_socket()) {
        waiter.wait(never);
    }
    const auto sender_bell = waiter.watch(sender.bell_fd(), [&] { sender.clear_bell(); });
    const auto receiver_bell = waiter.watch(receiver.bell_fd(), [&] { receiver.clear_bell(); });
    std::uint64_t sent = 0;
    std::uint64_t taken = 0;
    std::uint64_t good = 0;
    for (;;) {
        sender.reap(accept_all);
        for (; sent < messages && sender.credit() != 0; ++sent) {
            const ByteCount offset = sender.next_ticket() * sizeof sent;
            store(origin.pool->bytes().data() + offset, sent);
            sender.send(one_frame(attached, sent, offset));
        }
        for (LinkReceiver::Received received{}; receiver.receive(received); ++taken) {
            good += load<std::uint64_t>(received.batch().frame(0).data()) == taken ? 1 : 0;
            receiver.complete(received);
        }
        receiver.prepare_to_sleep();
        if (taken == messages && sent == messages && sender.open() == 0) {
            return good;
        }
        if (sender.prepare_to_sleep() && !receiver.has_handle()) {
            waiter.wait(never);
        }
        sender.wake_up();
        receiver.wake_up();
    }
}

TEST(LinkPair, TwoProcessesTalkBothWaysAndLoseNoWakeUp) {
    constexpr std::uint64_t messages = 5000;
    auto there = MessageSocket::make_pair();
    auto back = MessageSocket::make_pair();
    const pid_t child = ::fork();
    if (child == 0) {
        ::alarm(120);
        ::_exit(talk(std::move(back.first), std::move(there.second), messages) == messages ? 0 : 1);
    }
    EXPECT_EQ(talk(std::move(there.first), std::move(back.second), messages), messages);
    int status = -1;
    ::waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
}

TEST(FifoSpace, APieceNeverCrossesTheWrapOrAnOlderPiece) {
    FifoSpace space(1000, 100);
    ASSERT_EQ(space.find(60), 1000U);
    space.take(60);
    const std::uint64_t first = space.position();
    ASSERT_EQ(space.find(30), 1060U);
    space.take(30);
    EXPECT_EQ(space.find(20), std::nullopt);
    space.release_to(first);
    EXPECT_EQ(space.find(61), std::nullopt);
    EXPECT_EQ(space.find(60), 1000U);
    EXPECT_EQ(space.find(101), std::nullopt);
}

}  // namespace
}  // namespace weir
