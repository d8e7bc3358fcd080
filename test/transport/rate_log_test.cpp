#include "transport/channel/rate_log.h"

#include "support/channel_rig.h"

namespace weir::test {
namespace {

using namespace transport;

using enum SocketType;
using ChannelRatesTest = ChannelRig;

TEST_P(ChannelRatesTest, TheRateLogNamesTheSubChannel) {
    SocketConfig config = socket(pub, "@a");
    config.rate_logging = 1h;
    ChannelHost& host = start({config});
    for (int i = 0; i < 720; ++i) {
        send(host, "x");
    }
    ::testing::internal::CaptureStderr();
    host->service(now() + 2h);
    const std::string log = ::testing::internal::GetCapturedStderr();
    EXPECT_NE(log.find("data[0]: in: 0.0 msg/s, 0.000000 MB/s; out: 0.1 msg/s"), log.npos) << log;
}

TEST(RateLogTest, DividesByTheTimeThatPassedAtAnIntervalOfFiveSeconds) {
    ChannelCounters counters;
    counters.messages_tx.set(12345);
    const Instant start = now();
    RateLog log(counters, 5s, start);
    counters.messages_tx.add(500);
    counters.bytes_tx.add(10'000'000);
    EXPECT_EQ(log.line(start + 4999ms), std::nullopt);
    EXPECT_EQ(log.line(start + 5s), "in: 0.0 msg/s, 0.000000 MB/s; out: 100.0 msg/s, 2.000000 MB/s");
    counters.messages_rx.add(80);
    counters.bytes_rx.add(4000);
    EXPECT_EQ(log.line(start + 13s), "in: 10.0 msg/s, 0.000500 MB/s; out: 0.0 msg/s, 0.000000 MB/s");
    EXPECT_EQ(RateLog(counters, 0s, start).due(), never);
}

INSTANTIATE_TEST_SUITE_P(Both, ChannelRatesTest, both_transports, transport_name);

}  // namespace
}  // namespace weir::test
