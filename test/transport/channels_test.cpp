#include <algorithm>
#include <csignal>
#include <map>
#include <thread>

#include "core/fd.h"
#include "support/channel_rig.h"

namespace weir::test {
namespace {

using enum SocketType;
using Status = Transfer::Status;
using ChannelsTest = ChannelRig;
using PresenceTest = ChannelRig;

std::string error_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const Error& error) {
        return error.what();
    }
    return "no error";
}

std::uint16_t port_of(const ChannelHost& host) {
    const std::string address = host.counters().address.get();
    return static_cast<std::uint16_t>(std::stoul(address.substr(address.rfind(':') + 1)));
}

SocketConfig on_tcp(SocketConfig config, std::uint16_t port) {
    config.addresses = {{ChannelAddress::Scheme::tcp, config.addresses[0].binds, "127.0.0.1", port}};
    return config;
}

TEST_P(ChannelsTest, AnUnknownChannelOrIndexIsNamed) {
    ChannelHost& host = start({socket(push, "@a"), socket(push, "@b")});
    EXPECT_EQ(host->find("data"), 0U);
    EXPECT_EQ(host->find("data", 1), 1U);
    EXPECT_EQ(host->count("data"), 2U);
    EXPECT_EQ(error_of([&] { host->find("date"); }), "there is no channel 'date': the device has 'data'");
    EXPECT_EQ(error_of([&] { host->find("data", 2); }),
              "there is no sub-channel data[2]: the last is data[1]");
}

TEST_P(ChannelsTest, EitherEndBindsAndEitherStartsFirst) {
    for (const int variant : {0, 1, 2, 3}) {
        const std::string place = std::to_string(variant);
        ChannelHost& first = start(variant % 2 == 0 ? push : pull, variant < 2 ? "@" + place : place);
        ChannelHost& second = start(variant % 2 == 0 ? pull : push, variant < 2 ? place : "@" + place);
        send(variant % 2 == 0 ? first : second, place);
        EXPECT_EQ(receive(variant % 2 == 0 ? second : first), place);
    }
}

TEST_P(ChannelsTest, PushTakesItsPeersInTurn) {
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

TEST_P(ChannelsTest, RequestsAndRepliesAlternate) {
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

TEST_P(ChannelsTest, PairsAndDealersTalkBothWays) {
    for (const SocketType type : {pair, dealer}) {
        ChannelHost& one = start(type, "@" + std::string(to_text(type)));
        ChannelHost& other = start(type, to_text(type));
        send(one, "there");
        send(other, "back");
        EXPECT_EQ(receive(other), "there");
        EXPECT_EQ(receive(one), "back");
    }
}

TEST_P(ChannelsTest, ARouterKnowsItsPeersByTheirIdentities) {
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

TEST_P(ChannelsTest, XsubAndXpubMakeAProxy) {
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

TEST_P(ChannelsTest, AMultipartMessageArrivesWholeAndCountsOnce) {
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

TEST_P(ChannelsTest, OneAllocationGoesToSeveralSubChannelsAndOutlivesItsSender) {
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

TEST_P(ChannelsTest, AMessageLargerThanThePoolKeepsItsPlaceAmongSmallOnes) {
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

TEST_P(ChannelsTest, AnOversizedMessageIsRefusedOrDroppedAndTheNextArrives) {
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

TEST_P(ChannelsTest, ARequestWithoutAnEnvelopeIsDroppedAndCounted) {
    ChannelHost& server = start(rep, "@a");
    ChannelHost& client = start(dealer, "a");
    send(client, "bare");
    send(client, "|proper");
    EXPECT_EQ(receive(server), "proper");
    EXPECT_EQ(server.counters().malformed.get(), 1U);
}

TEST_P(ChannelsTest, WhatATypeCannotDoIsAnError) {
    ChannelHost& host = start({socket(push, "@a"), socket(pull, "a")});
    Message message;
    EXPECT_EQ(host->receive(0, message).status, Status::error);
    EXPECT_EQ(host->send(1, message_of("x")).status, Status::error);
    EXPECT_EQ(host->send(0, Message()).status, Status::error);
    EXPECT_EQ(error_of([&] { host->subscribe(1, "x"); }),
              "data[1]: only a sub subscribes, and this is a pull");
}

TEST_P(ChannelsTest, TimeoutsCountNoMessageAndNothingQueuesForAPeerThatNeverCame) {
    SocketConfig out = socket(push, "a");
    out.snd_timeout = 5ms;
    SocketConfig in = socket(pull, "@b");
    in.rcv_timeout = 5ms;
    ChannelHost& host = start({out, in});
    Message message = message_of("early");
    EXPECT_EQ(host->send(0, message, 0s).status, Status::timeout);
    EXPECT_EQ(host->receive(1, message, 0s).status, Status::timeout);
    EXPECT_EQ(host.counters().blocked.get(), 0U);
    const Instant before = now();
    EXPECT_EQ(host->send(0, message_of("early")).status, Status::timeout);
    EXPECT_EQ(host->receive(1, message).status, Status::timeout);
    EXPECT_GE(now() - before, 10ms);
    until([&] { return !host->send(0, message_of("early")) && host.counters().blocked.get() != 0; });
    EXPECT_LE(Duration(host.counters().blocked.get()), now() - before);
    EXPECT_EQ(host.counters(0).messages_tx.get() + host.counters(0).bytes_tx.get(), 0U);
    EXPECT_EQ(host.counters(1).messages_rx.get(), 0U);

    ChannelHost& receiver = start(pull, "@a");
    send(host, "late");
    EXPECT_EQ(receive(receiver), "late");
}

TEST_P(ChannelsTest, AnotherThreadInterruptsEveryKindOfWaitUntilResume) {
    ChannelHost& host = start({socket(push, "@a"), socket(pull, "@b")});
    std::atomic<bool> waiting = false;
    host.on_pulse = [&] { waiting = true; };
    const std::jthread other([&] {
        while (!waiting) {
            std::this_thread::yield();
        }
        host->interrupt();
    });
    Message message;
    Channels::PollItem item{.socket = 1};
    EXPECT_EQ(host->receive(1, message).status, Status::interrupted);
    EXPECT_EQ(host->send(0, message_of("x")).status, Status::interrupted);
    EXPECT_EQ(host->poll({&item, 1}, std::nullopt), Status::interrupted);
    host->resume();
    EXPECT_EQ(host->receive(1, message, 1ms).status, Status::timeout);
    host.on_pulse = nullptr;
}

TEST_P(ChannelsTest, ASignalHandlerInterrupts) {
    static Channels* target = nullptr;
    ChannelHost& host = start(pull, "@a");
    target = &*host.channels;
    const auto before = std::signal(SIGUSR1, [](int) { target->interrupt(); });
    host.on_pulse = [] { std::raise(SIGUSR1); };
    Message message;
    EXPECT_EQ(host->receive(0, message).status, Status::interrupted);
    host.on_pulse = nullptr;
    std::signal(SIGUSR1, before);
}

TEST_P(ChannelsTest, ASenderThatIsBlockedOnAFullQueueStillHearsCommands) {
    SocketConfig out = socket(push, "@a");
    SocketConfig in = socket(pull, "a");
    out.snd_buf_size = in.rcv_buf_size = 4;
    ChannelHost& sender = start({out});
    ChannelHost& receiver = start({in});
    const Message message = message_of(std::string(64 * kib, 'x'));
    send(sender, message);
    const Bell command;
    const Waiter::Watch watch = sender.waiter.watch(command.fd(), [&] { sender->interrupt(); });
    command.ring();
    Transfer result;
    while ((result = sender->send(0, message)) && sender.counters().messages_tx.get() < 500) {
    }
    EXPECT_EQ(result.status, Status::interrupted);
    for (std::uint64_t i = 0; i < sender.counters().messages_tx.get(); ++i) {
        EXPECT_EQ(take(receiver).bytes(), 64 * kib);
    }
}

TEST_P(ChannelsTest, PeersAreCountedAndToldAsTheyComeAndGo) {
    using Kind = SocketEvent::Kind;
    ChannelHost& host = start(pull, "@a");
    ChannelHost& one = start(push, "a");
    start(push, "a");
    await_peers(host, 2);
    one.channels.reset();
    await_peers(host, 1);
    until([&] { return host.events.size() >= 3; });
    EXPECT_EQ(host.events, (std::vector{Kind::connect, Kind::connect, Kind::disconnect}));
    EXPECT_EQ(host.counters().messages_rx.get(), 0U);
}

TEST_P(ChannelsTest, OneSocketBindsAndConnectsOnEveryScheme) {
    using Scheme = ChannelAddress::Scheme;
    SocketConfig in = on_tcp(socket(pull, "@"), 0);
    SocketConfig local = socket(push, "");
    local.addresses = {{Scheme::inproc, false, "local"}};
    in.addresses.insert(in.addresses.begin(),
                        {socket(pull, "a").addresses[0], {Scheme::inproc, true, "local"}});
    ChannelHost& receiver = start({in, local});
    EXPECT_TRUE(port_of(receiver) >= 22000 && port_of(receiver) <= 23000) << port_of(receiver);
    ChannelHost& sender = start({on_tcp(socket(push, ""), port_of(receiver)), socket(push, "@a")});
    send(receiver, "inproc", 1);
    EXPECT_EQ(receive(receiver), "inproc");
    send(sender, "tcp", 0);
    EXPECT_EQ(receive(receiver), "tcp");
    send(sender, "ipc", 1);
    EXPECT_EQ(receive(receiver), "ipc");
}

TEST_P(ChannelsTest, ANamedPortIsSwappedOnlyWhenAskedAndWithAWarning) {
    const std::uint16_t taken = port_of(start({on_tcp(socket(pull, "@"), 0)}));
    SocketConfig config = on_tcp(socket(pull, "@"), taken);
    const std::string error = error_of([&] { start({config}); });
    EXPECT_TRUE(error.starts_with("channel data[0]: ") && error.find(std::to_string(taken)) != error.npos)
        << error;
    config.auto_bind = true;
    ::testing::internal::CaptureStderr();
    EXPECT_NE(port_of(start({config})), taken);
    EXPECT_NE(::testing::internal::GetCapturedStderr().find("warning"), std::string::npos);
}

TEST_P(ChannelsTest, TheTableShowsTheState) {
    ChannelHost& host = open({socket(push, "a")});
    EXPECT_EQ(host.state(), ChannelState::bind);
    EXPECT_TRUE(host->connect());
    EXPECT_EQ(host.state(), ChannelState::ready);
    host.channels.reset();
    EXPECT_EQ(host.state(), ChannelState::reset);
}

TEST_P(ChannelsTest, ANameThatDoesNotResolveIsTriedUntilTheInitTimeout) {
    SocketConfig config = on_tcp(socket(push, ""), 5555);
    // No name server is asked about a label that is longer than DNS allows.
    config.addresses[0].name = std::string(70, 'x') + ".invalid";
    ChannelHost& patient = open({config});
    EXPECT_FALSE(patient->connect());
    EXPECT_EQ(patient.state(), ChannelState::connect);
    EXPECT_NE(patient->deadline(), never);

    config.init_timeout = 5ms;
    ChannelHost& hasty = open({config});
    const std::string error = error_of([&] { until([&] { return hasty->connect(); }); });
    EXPECT_NE(error.find(".invalid:5555 did not resolve"), error.npos) << error;
    EXPECT_EQ(hasty.state(), ChannelState::error);
}

TEST_P(ChannelsTest, ClosingLingersUntilAllIsDelivered) {
    SocketConfig out = socket(push, "@a");
    out.linger = channel_patience;
    SocketConfig in = socket(pull, "a");
    in.rcv_buf_size = 2;
    ChannelHost& sender = start({out});
    ChannelHost& receiver = start({in});
    // The last is larger than the pool and than the kernel's buffers, so it cannot have left yet.
    const auto text = [](int i) { return std::string(i == 99 ? 17 * mib : 1, static_cast<char>(i)); };
    const std::jthread closer([&] {
        for (int i = 0; i < 100; ++i) {
            ASSERT_TRUE(sender->send(0, {.parts = {Part::copy_of(text(i))}}, channel_patience));
        }
        sender.channels.reset();
    });
    Message message;
    for (int i = 0; i < 100; ++i) {
        ASSERT_TRUE(receiver->receive(0, message, channel_patience));
        EXPECT_TRUE(text_of(message) == text(i));
    }
}

TEST_P(ChannelsTest, OnePollerWaitsOnBothTransports) {
    SocketConfig in = socket(pull, "@b");
    SocketConfig out = socket(push, "b");
    in.transport = out.transport = GetParam() == Transport::shmem ? Transport::zeromq : Transport::shmem;
    ChannelHost& receiver = start({socket(pull, "@a"), in});
    ChannelHost& sender = start({socket(push, "a"), out});
    std::array<Channels::PollItem, 2> items{{{.socket = 0}, {.socket = 1}}};
    EXPECT_EQ(receiver->poll(items, 2ms), Status::timeout);
    for (const SocketId id : {1U, 0U}) {
        const std::jthread other([&] { EXPECT_TRUE(sender->send(id, message_of("x"), channel_patience)); });
        ASSERT_EQ(receiver->poll(items, channel_patience), Status::done);
        EXPECT_TRUE(items[id].found.readable && !items[1 - id].found.readable);
        Message message;
        EXPECT_TRUE(receiver->receive(id, message, 0s));
    }
    Channels::PollItem room{.socket = 0, .wanted = {.writable = true}};
    EXPECT_EQ(sender->poll({&room, 1}, channel_patience), Status::done);
}

TEST_P(ChannelsTest, DrainKeepsToItsLimitAndTakesSocketsAndPublicationsInTurn) {
    ChannelHost& host = start({socket(pull, "@a"), socket(pull, "@b")});
    std::vector<SocketConfig> sockets{socket(push, "a"), socket(push, "a"), socket(push, "b")};
    for (SocketConfig& config : sockets) {
        config.linger = channel_patience;
    }
    ChannelHost& sender = start(sockets);
    await_peers(host, 2, 0);
    await_peers(host, 1, 1);
    for (const SocketId id : {0U, 1U, 2U}) {
        for (int i = 0; i < 50; ++i) {
            send(sender, std::to_string(id), id);
        }
    }
    // Turns are even only once all has arrived. On zeromq only a sender's leaving shows that it has.
    if (GetParam() == Transport::zeromq) {
        sender.channels.reset();
        await_peers(host, 0, 0);
        await_peers(host, 0, 1);
    }
    std::array<Channels::PollItem, 2> items{{{.socket = 0}, {.socket = 1}}};
    until([&] {
        return host->poll(items, 0s) == Status::done && items[0].found.readable && items[1].found.readable;
    });
    std::map<std::string, int> taken;
    for (const std::size_t limit : {1U, 1U, 1U, 1U, 7U, 9U}) {
        EXPECT_EQ(host->drain(std::array<SocketId, 2>{0, 1}, limit,
                              [&](SocketId, Message& message) { ++taken[text_of(message)]; }),
                  limit);
    }
    EXPECT_EQ(taken, (std::map<std::string, int>{{"0", 5}, {"1", 5}, {"2", 10}}));
}

TEST_P(ChannelsTest, PublicationsAreToldApartAndEachKeepsItsOrder) {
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

TEST_P(ChannelsTest, SubscribersOfAConcurrentPublicationSeeOneOrder) {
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

INSTANTIATE_TEST_SUITE_P(Network, PresenceTest, ::testing::Values(Transport::zeromq),
                         [](const auto& test) { return std::string(to_text(test.param)); });
INSTANTIATE_TEST_SUITE_P(Both, ChannelsTest, ::testing::Values(Transport::shmem, Transport::zeromq),
                         [](const auto& test) { return std::string(to_text(test.param)); });

}  // namespace
}  // namespace weir::test
