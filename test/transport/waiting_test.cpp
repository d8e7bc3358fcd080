// Timeouts, interruption, and waiting for several sockets.

#include <csignal>
#include <map>
#include <thread>

#include "core/fd.h"
#include "support/channel_rig.h"

namespace weir::test {
namespace {

using namespace transport;

using enum SocketType;
using Status = Transfer::Status;
using WaitingTest = ChannelRig;

TEST_P(WaitingTest, TimeoutsCountNoMessageAndNothingQueuesForAPeerThatNeverCame) {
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

TEST_P(WaitingTest, AnotherThreadInterruptsEveryKindOfWaitUntilResume) {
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

TEST_P(WaitingTest, ASignalHandlerInterrupts) {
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

TEST_P(WaitingTest, ASenderThatIsBlockedOnAFullQueueStillHearsCommands) {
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

TEST_P(WaitingTest, OnePollerWaitsOnBothTransports) {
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

TEST_P(WaitingTest, DrainKeepsToItsLimitAndTakesSocketsAndPublicationsInTurn) {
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

INSTANTIATE_TEST_SUITE_P(Both, WaitingTest, both_transports, transport_name);

}  // namespace
}  // namespace weir::test
