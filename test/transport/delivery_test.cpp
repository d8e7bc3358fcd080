// Messages arrive whole and in order.

#include <algorithm>
#include <map>
#include <thread>

#include "support/channel_rig.h"

namespace weir::test {
namespace {

using namespace transport;

using enum SocketType;
using Status = Transfer::Status;
using DeliveryTest = ChannelRig;

TEST_P(DeliveryTest, AMultipartMessageArrivesWholeAndCountsOnce) {
    ChannelHost& sender = start(push, "@a");
    ChannelHost& receiver = start(pull, "a");
    send(sender, "head||body");
    send(sender, "");
    EXPECT_EQ(receive(receiver), "head||body");
    EXPECT_EQ(take(receiver).parts.size(), 1U);
    EXPECT_EQ(sender.counters().messages_tx.get(), 2U);
    EXPECT_EQ(sender.counters().bytes_tx.get(), 8U);
    EXPECT_EQ(receiver.counters().messages_rx.get(), 2U);
    EXPECT_EQ(receiver.counters().bytes_rx.get(), 8U);
    EXPECT_EQ(sender->send(0, message_of("ab|c"), channel_patience).bytes, 3U);
}

TEST_P(DeliveryTest, OneAllocationGoesToSeveralSubChannelsAndOutlivesItsSender) {
    ChannelHost& sender = start({socket(push, "@a"), socket(push, "@b")});
    ChannelHost& receiver = start({socket(pull, "a"), socket(pull, "b")});
    Message message{.parts = {sender->allocate(0, 100'000)}};
    std::ranges::fill(message.parts[0].writable(), std::byte{'x'});
    const Message copy = message;  // NOLINT(performance-unnecessary-copy-initialization)
    EXPECT_EQ(copy.parts[0].bytes().data(), message.parts[0].bytes().data());
    send(sender, message, 0);
    send(sender, copy, 1);
    const Message one = take(receiver, 0);
    const Message other = take(receiver, 1);
    sender.channels.reset();
    EXPECT_TRUE(text_of(one) == std::string(100'000, 'x') && text_of(other) == text_of(one));
}

TEST_P(DeliveryTest, AMessageLargerThanThePoolKeepsItsPlaceAmongSmallOnes) {
    ChannelHost& sender = start(push, "@a");
    ChannelHost& receiver = start(pull, "a");
    std::string large;
    for (int i = 0; large.size() < 17 * mib; ++i) {
        large += std::to_string(i) + std::string(1000, ' ');
    }
    send(sender, "before");
    send(sender, Message{.parts = {Part(text_bytes(large))}});
    send(sender, "after");
    EXPECT_EQ(receive(receiver), "before");
    EXPECT_TRUE(receive(receiver) == large);
    EXPECT_EQ(receive(receiver), "after");
}

TEST_P(DeliveryTest, AnOversizedMessageIsRefusedOrDroppedAndTheNextArrives) {
    SocketConfig out = socket(push, "@a");
    out.max_message_size = 200;
    SocketConfig in = socket(pull, "a");
    in.max_message_size = 100;
    ChannelHost& sender = start({out});
    ChannelHost& receiver = start({in});
    EXPECT_EQ(sender->send(0, message_of(std::string(201, 'x'))).status, Status::error);
    send(sender, std::string(60, 'x') + "|" + std::string(41, 'y'));
    send(sender, std::string(100, 'z'));
    EXPECT_EQ(receive(receiver), std::string(100, 'z'));
    EXPECT_EQ(receiver.counters().oversized.get(), 1U);
    EXPECT_EQ(receiver.counters().messages_rx.get(), 1U);
    EXPECT_EQ(sender.counters().messages_tx.get(), 2U);
}

TEST_P(DeliveryTest, PublicationsAreToldApartAndEachKeepsItsOrder) {
    ChannelHost& receiver = start(pull, "@a");
    const std::array senders{&start(push, "a"), &start(push, "a"), &start(push, "a")};
    for (int i = 0; i < 300; ++i) {
        send(*senders[i % 3], std::to_string(i));
    }
    std::map<std::uint64_t, int> last;
    for (int i = 0; i < 300; ++i) {
        const Message message = take(receiver);
        const int number = std::stoi(text_of(message));
        int& before = last.try_emplace(message.publication, number % 3 - 3).first->second;
        EXPECT_EQ(number, std::exchange(before, number) + 3);
    }
    EXPECT_EQ(last.size(), 3U);
    EXPECT_FALSE(last.contains(0));
}

TEST_P(DeliveryTest, SubscribersOfAConcurrentPublicationSeeOneOrder) {
    constexpr std::size_t threads = 3;
    constexpr std::size_t each = 700;
    SocketConfig out = socket(xpub, "@a");
    out.concurrent = true;
    out.when_full = WhenFull::block;
    out.snd_buf_size = 16;
    ChannelHost& publisher = start({out});
    ChannelHost& subscriber = start({socket(sub, "a"), socket(sub, "a")});
    take(publisher);
    take(publisher);
    std::vector<std::jthread> senders;
    for (std::size_t thread = 0; thread < threads; ++thread) {
        senders.emplace_back([&, thread] {
            for (std::size_t i = 0; i < each; ++i) {
                ASSERT_TRUE(publisher->send(0, message_of(std::to_string(thread) + "|" + std::to_string(i)),
                                            channel_patience));
            }
        });
    }
    std::array<std::size_t, threads> next{};
    for (std::size_t i = 0; i < threads * each; ++i) {
        const Message message = take(subscriber, 0);
        ASSERT_EQ(receive(subscriber, 1), text_of(message));
        ASSERT_EQ(message.parts[1].text(), std::to_string(next.at(std::stoul(text_of(message)))++));
    }
    senders.clear();
    EXPECT_EQ(publisher.counters().messages_tx.get(), threads * each);
}

INSTANTIATE_TEST_SUITE_P(Both, DeliveryTest, both_transports, transport_name);

}  // namespace
}  // namespace weir::test
