// What each type of socket does.

#include "support/channel_rig.h"

namespace weir::test {
namespace {

using namespace transport;

using enum SocketType;
using Status = Transfer::Status;
using SocketTypesTest = ChannelRig;
using PresenceTest = ChannelRig;

TEST_P(SocketTypesTest, PushTakesItsPeersInTurn) {
    ChannelHost& sender = start(push, "@a");
    ChannelHost& receiver = start({socket(pull, "a"), socket(pull, "a")});
    // Both have been served, so both are there.
    until([&] {
        sender->send(0, message_of("probe"), 0s);
        receiver->drain(std::array<SocketId, 2>{0, 1}, 100, [](SocketId, Message&) {});
        return receiver.counters(0).messages_rx.get() != 0 && receiver.counters(1).messages_rx.get() != 0;
    });
    for (int i = 0; i < 10; ++i) {
        send(sender, "work");
    }
    for (const SocketId id : {0U, 1U}) {
        for (int got = 0; got < 5;) {
            got += receive(receiver, id) == "work" ? 1 : 0;
        }
    }
}

TEST_P(SocketTypesTest, RequestsAndRepliesAlternate) {
    ChannelHost& server = start(rep, "@a");
    ChannelHost& one = start(req, "a");
    ChannelHost& other = start(req, "a");
    EXPECT_EQ(server->send(0, message_of("unasked"), 0s).status, Status::error);
    send(one, "one|1");
    EXPECT_EQ(one->send(0, message_of("again"), 0s).status, Status::error);
    send(other, "other|2");
    send(server, receive(server) + "|done");
    send(server, receive(server) + "|done");
    EXPECT_EQ(receive(one), "one|1|done");
    EXPECT_EQ(receive(other), "other|2|done");
}

TEST_P(PresenceTest, AReplierDiscardsARequestByReceivingTheNext) {
    const auto with_presence = [this](SocketType type, std::string_view place) {
        SocketConfig config = socket(type, place);
        config.keys.set("protocol", "weir");
        config.keys.set("heartbeat", "10 min");
        config.keys.set("retry_after", "10 min");
        return config;
    };
    ChannelHost& server = start({with_presence(rep, "@a")});
    ChannelHost& one = start({with_presence(req, "a")});
    ChannelHost& other = start({with_presence(req, "a")});
    send(one, "unwanted");
    EXPECT_EQ(receive(server), "unwanted");
    send(other, "wanted");
    send(server, receive(server) + "|done");
    EXPECT_EQ(receive(other), "wanted|done");
    EXPECT_EQ(server->send(0, message_of("late"), 0s).status, Status::error);
    send(one, "instead");
    send(server, receive(server) + "|done");
    EXPECT_EQ(receive(one), "instead|done");
}

TEST_P(SocketTypesTest, ARequestWithoutAnEnvelopeIsDroppedAndCounted) {
    ChannelHost& server = start(rep, "@a");
    ChannelHost& client = start(dealer, "a");
    send(client, "bare");
    send(client, "|proper");
    EXPECT_EQ(receive(server), "proper");
    EXPECT_EQ(server.counters().malformed.get(), 1U);
}

TEST_P(SocketTypesTest, PairsAndDealersTalkBothWays) {
    for (const SocketType type : {pair, dealer}) {
        ChannelHost& one = start(type, "@" + std::string(to_text(type)));
        ChannelHost& other = start(type, to_text(type));
        send(one, "there");
        send(other, "back");
        EXPECT_EQ(receive(other), "there");
        EXPECT_EQ(receive(one), "back");
    }
}

TEST_P(SocketTypesTest, ARouterKnowsItsPeersByTheirIdentities) {
    ChannelHost& hub = start(router, "@a");
    ChannelHost& worker = start(dealer, "a");
    ChannelHost& client = start(req, "a");
    send(worker, "ready");
    EXPECT_EQ(receive(hub), "device2.data[0].dealer|ready");
    send(client, "job");
    EXPECT_EQ(receive(hub), "device3.data[0].req||job");
    EXPECT_EQ(hub.counters().bytes_rx.get(), 8U);

    send(hub, "nobody|lost");
    EXPECT_EQ(hub.counters().peer_gone.get(), 1U);
    send(hub, "device2.data[0].dealer|job");
    send(hub, "device3.data[0].req||result");
    EXPECT_EQ(receive(worker), "job");
    EXPECT_EQ(receive(client), "result");
}

TEST_P(SocketTypesTest, XsubAndXpubMakeAProxy) {
    ChannelHost& proxy = start({socket(xsub, "@in"), socket(xpub, "@out")});
    ChannelHost& publisher = start(pub, "in");
    SocketConfig config = socket(sub, "out");
    config.subscribe = {"news"};
    ChannelHost& subscriber = start({config});
    const Message subscription = take(proxy, 1);
    EXPECT_EQ(text_of(subscription), "\1news");
    send(proxy, subscription, 0);
    Message message;
    until([&] {
        publisher->send(0, message_of("sport|1"));
        publisher->send(0, message_of("news|2"));
        return static_cast<bool>(proxy->receive(0, message, 0s));
    });
    send(proxy, message, 1);
    EXPECT_EQ(receive(subscriber), "news|2");
}

TEST_P(SocketTypesTest, WhatATypeCannotDoIsAnError) {
    ChannelHost& host = start({socket(push, "@a"), socket(pull, "a")});
    Message message;
    EXPECT_EQ(host->receive(0, message).status, Status::error);
    EXPECT_EQ(host->send(1, message_of("x")).status, Status::error);
    EXPECT_EQ(host->send(0, Message()).status, Status::error);
    EXPECT_EQ(error_of([&] { host->subscribe(1, "x"); }),
              "data[1]: only a sub subscribes, and this is a pull");
}

INSTANTIATE_TEST_SUITE_P(Network, PresenceTest, ::testing::Values(Transport::zeromq), transport_name);
INSTANTIATE_TEST_SUITE_P(Both, SocketTypesTest, both_transports, transport_name);

}  // namespace
}  // namespace weir::test
