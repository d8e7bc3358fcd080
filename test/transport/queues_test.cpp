// Queues that drop.

#include <algorithm>
#include <map>

#include "support/channel_rig.h"

namespace weir::test {
namespace {

using namespace transport;

using enum SocketType;
using Texts = std::vector<std::string>;
using QueuesTest = ChannelRig;

/// Large enough that the kernel's buffers hold only a few.
Message numbered(int number) {
    return message_of(std::to_string(number) + "|" + std::string(32 * kib, 'x'));
}

int number_of(const Message& message) {
    return std::stoi(std::string(message.parts[0].text()));
}

TEST_P(QueuesTest, ASenderThatDropsNeverWaitsAndCountsEachDrop) {
    constexpr int total = 200;
    for (const WhenFull policy : {WhenFull::drop_newest, WhenFull::drop_oldest, WhenFull::latest}) {
        SCOPED_TRACE(static_cast<int>(policy));
        const std::string place = std::to_string(static_cast<int>(policy));
        SocketConfig out = socket(push, "@" + place);
        SocketConfig in = socket(pull, place);
        out.when_full = policy;
        out.snd_buf_size = in.rcv_buf_size = 8;
        ChannelHost& sender = start({out});
        const ChannelCounters& counters = sender.counters();
        EXPECT_TRUE(sender->send(0, numbered(-1), 0s));
        EXPECT_EQ(counters.peer_gone.get(), 1U);

        ChannelHost& receiver = start({in});
        await_peers(sender, 1);
        for (int i = 0; i < total; ++i) {
            ASSERT_TRUE(sender->send(0, numbered(i), 0s));
        }
        EXPECT_GT(counters.queue_full.get(), total / 2U);
        std::vector<int> got;
        while (got.size() + counters.queue_full.get() + counters.peer_gone.get() < total + 1) {
            got.push_back(number_of(take(receiver)));
        }
        EXPECT_TRUE(std::ranges::is_sorted(got) && got.front() >= 0);
        if (policy != WhenFull::drop_newest) {
            const int kept = policy == WhenFull::latest ? 1 : 8;
            EXPECT_EQ(got.end()[-kept], total - kept);
        }
    }
}

TEST_P(QueuesTest, AReceiverThatDropsKeepsTheOldestTheNewestOrTheLast) {
    const std::map<WhenFull, Texts> kept{{WhenFull::drop_newest, {"0", "1", "2"}},
                                         {WhenFull::drop_oldest, {"17", "18", "19"}},
                                         {WhenFull::latest, {"19"}}};
    for (const auto& entry : kept) {
        const Texts& expected = entry.second;
        SocketConfig in = socket(pull, "@" + expected[0]);
        in.when_full = entry.first;
        in.rcv_buf_size = 3;
        ChannelHost& receiver = start({in});
        ChannelHost& sender = start(push, expected[0]);
        for (int i = 0; i < 20; ++i) {
            send(sender, std::to_string(i));
        }
        until([&] { return receiver.counters().queue_full.get() == 20 - expected.size(); });
        until([&] { return std::ranges::count(receiver.events, SocketEvent::Kind::congestion) == 1; });
        EXPECT_EQ(receive_through(receiver, expected.back()), expected);
        EXPECT_EQ(receiver.counters().messages_rx.get(), expected.size());
    }
}

TEST_P(QueuesTest, ASlowSubscriberLosesOnlyItsOwnMessagesAndTheyAreCounted) {
    constexpr int total = 200;
    SocketConfig out = socket(xpub, "@a");
    SocketConfig in = socket(sub, "a");
    out.snd_buf_size = in.rcv_buf_size = 32;
    ChannelHost& publisher = start({out});
    ChannelHost& quick = start({in});
    ChannelHost& slow = start({in});
    take(publisher);
    take(publisher);
    for (int i = 0; i < total; ++i) {
        ASSERT_TRUE(publisher->send(0, numbered(i), 0s));
        ASSERT_EQ(number_of(take(quick)), i);
    }
    const std::uint64_t dropped = publisher.counters().queue_full.get();
    EXPECT_GT(dropped, 0U);
    for (std::uint64_t i = 0; i < total - dropped; ++i) {
        take(slow);
    }
    Message extra;
    EXPECT_FALSE(slow->receive(0, extra, 5ms));
}

INSTANTIATE_TEST_SUITE_P(Both, QueuesTest, both_transports, transport_name);

}  // namespace
}  // namespace weir::test
