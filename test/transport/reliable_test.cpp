// What test/system/test_proxy.py cannot see: acknowledgements out of order, and peers that break the rules.

#include "transport/protocol/reliable.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include "core/options/yaml.h"
#include "transport/channel/channel_config.h"

namespace weir {
namespace {

using namespace transport;

using Token = ReliableSender::Token;

struct Place {
    explicit Place(const std::string& keys)
        : config(read_channels(parse_flag_value("{channels: {c: {transport: zeromq, protocol: weir, "
                                                "heartbeat: 1 min, " +
                                                    keys + "}}}",
                                                "test"),
                               "test", "")
                     .sockets.front()) {}

    SocketConfig config;
    ChannelCounters counters;
    SocketContext context{config, counters, [](const SocketEvent&) {}};
};

class Reliable : public testing::Test, public ReliableSender::Listener, public ReliableReceiver::Listener {
protected:
    void joined(const SessionEndpoint::Peer& /*peer*/) override {}
    void acknowledged(PeerId /*peer*/, Token token, std::string_view note) override {
        acknowledged_.emplace_back(token, note);
    }
    void parted(const SessionEndpoint::Peer& /*peer*/, DisconnectReason /*parting*/,
                std::span<const Token> open) override {
        returned_.assign(open.begin(), open.end());
    }
    void parted(const SessionEndpoint::Peer& /*peer*/, DisconnectReason disconnect_reason) override {
        parting_ = disconnect_reason;
    }

    void SetUp() override {
        receiver_.endpoint().bind();
        sender_.endpoint().connect();
        run_until([this] { return sender_.pick() != 0; });
        peer_ = sender_.pick();
    }

    void run_until(const std::function<bool()>& condition) {
        for (const Instant end = now() + 60s; !condition(); ::usleep(200)) {
            ASSERT_LT(now(), end);
            sender_.poll();
            receiver_.flush();
            receiver_.endpoint().poll();
            for (ReliableReceiver::Delivery delivery; receiver_.receive(delivery); ++delivered_) {
                from_ = delivery.from->id;
            }
        }
    }

    /// Their tokens start at 100.
    void deliver(std::size_t count) {
        for (Token token = 100; token < 100 + count; ++token) {
            sender_.send(peer_, token, {});
        }
        run_until([&] { return delivered_ == count; });
    }

    const std::string address_ = "address: 'ipc://@weir-reliable-" + std::to_string(::getpid()) + "'";
    Place push_{"type: push, method: connect, " + address_};
    Place pull_{"type: pull, method: bind, rcv_buf_size: 300, " + address_};
    zeromq::ZmqContext zmq_;
    ReliableSender sender_{zmq_, push_.context, *this};
    ReliableReceiver receiver_{zmq_, pull_.context, *this};
    PeerId peer_ = 0;
    PeerId from_ = 0;
    std::size_t delivered_ = 0;
    std::vector<std::pair<Token, std::string>> acknowledged_;
    std::vector<Token> returned_;
    std::optional<DisconnectReason> parting_;
};

TEST_F(Reliable, AcknowledgementsInAnyOrderReturnCreditAndLeaveTheRestOpen) {
    deliver(300);
    EXPECT_EQ(sender_.pick(), 0U);
    std::vector<std::pair<Token, std::string>> expected;
    for (std::uint64_t step = 0; step < 300; ++step) {
        const std::uint64_t ticket = step < 100 ? step : 100 + step * 7 % 200;
        if (ticket != 0 && ticket != 150) {
            expected.emplace_back(100 + ticket, ticket % 10 == 3 ? "note" : "");
            receiver_.acknowledge(from_, ticket, expected.back().second);
        }
    }
    run_until([&] { return sender_.credit(peer_) == 298; });
    EXPECT_EQ(acknowledged_, expected);
    receiver_.endpoint().leave();
    run_until([&] { return !returned_.empty(); });
    EXPECT_EQ(returned_, (std::vector<Token>{100, 250}));
}

TEST_F(Reliable, AcknowledgingWhatIsNotOpenEndsTheSessionAndLosesNothing) {
    deliver(3);
    for (const std::uint64_t ticket : {1U, 1U, 0U, 99U}) {
        receiver_.acknowledge(from_, ticket);
    }
    run_until([&] { return !returned_.empty(); });
    EXPECT_EQ(returned_, (std::vector<Token>{100, 102}));
    EXPECT_EQ(push_.counters.malformed.get(), 1U);
}

TEST_F(Reliable, ASenderFarBeyondItsCreditIsCutOff) {
    for (Token token = 0; token < 5000; ++token) {
        sender_.send(peer_, token, {});
    }
    run_until([&] { return parting_ && !returned_.empty(); });
    EXPECT_EQ(parting_, DisconnectReason::broken);
    EXPECT_EQ(delivered_, 300U + 4096);
    EXPECT_EQ(returned_.size(), 5000U);
    EXPECT_EQ(pull_.counters.malformed.get(), 1U);
}

}  // namespace
}  // namespace weir
