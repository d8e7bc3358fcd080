// Opening, connecting and closing.

#include <thread>

#include "support/channel_rig.h"

namespace weir::test {
namespace {

using namespace transport;

using enum SocketType;
using ChannelsTest = ChannelRig;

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
    ChannelHost& context = open({config});
    EXPECT_FALSE(context->connect());
    EXPECT_EQ(context.state(), ChannelState::connect);
    EXPECT_NE(context->deadline(), never);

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

INSTANTIATE_TEST_SUITE_P(Both, ChannelsTest, both_transports, transport_name);

}  // namespace
}  // namespace weir::test
