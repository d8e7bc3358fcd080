// The report, the summary, the metrics and the server that shows them.

#include <arpa/inet.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "core/error.h"
#include "core/fd.h"
#include "made_up_node.h"
#include "monitoring/http_server.h"
#include "monitoring/metrics.h"
#include "monitoring/report.h"
#include "monitoring/routes.h"
#include "monitoring/summary.h"

namespace weir {
namespace {

using namespace monitoring;

testing::AssertionResult holds(const std::string& text, std::string_view part) {
    return text.find(part) != std::string::npos ? testing::AssertionSuccess() << text
                                                : testing::AssertionFailure() << "no " << part << " in\n"
                                                                              << text;
}

NamedSource source(std::uint64_t station, std::uint64_t thread, std::uint64_t flags) {
    return {"board",
            {"station", "thread"},
            {.id = {station, thread},
             .flags = flags,
             .frames = 50,
             .bytes = 51200,
             .first_sequence = 17,
             .last_sequence = 69,
             .missing = 3,
             .missing_for_good = 2,
             .last_arrival = wall_time() - 5'000'000'000}};
}

class Views : public testing::Test, protected BusyNode {
protected:
    Views() {
        readout(board).sources = {source(0, 0, SourceCounts::is_overflow), source(10, 0, 0),
                                  source(9, 1, SourceCounts::has_sequence)};
        readout(board).sources[0].counts.frames = readout(board).sources[1].counts.frames = 25;
        device(board).sockets = {{"out", 0, 11, 100, 102400, 2, 0, 1500ms}};
        device(board).counters = {{"injected.drop", "Frames left out.", CounterKind::counter, 3},
                                  {"frames_in", "A clash.", CounterKind::gauge, 999}};
    }

    HttpAnswer get(std::string_view path) const {
        return answer_route(path, [&] { return status; });
    }
};

TEST_F(Views, SourcesAreSortedAndUnknownIsNotZero) {
    const Value sources = make_report(status)["sources"];
    ASSERT_EQ(sources.items().size(), 3U);
    EXPECT_EQ(
        to_json(sources.items()[0]),
        R"({"device":"board","id":{"station":9,"thread":1},"frames":50,"bytes":51200,"first_sequence":17,)"
        R"("last_sequence":69,"missing":3,"repeated":0,"reordered":0,"resets":0})");
    EXPECT_TRUE(holds(to_json(sources.items()[1]), R"("missing":null,"repeated":null)"));
    EXPECT_TRUE(holds(to_json(sources.items()[2]), R"("id":{},"overflow":true)"));
    EXPECT_EQ(to_json(sources), to_json(sources_report(readout(board).sources)));
}

TEST_F(Views, ALiveReportSaysHowLongASourceHasBeenSilent) {
    keep_running();
    const Value report = make_report(status);
    EXPECT_GE(report["sources"].items()[0]["idle_seconds"].as_number(), 5.0);
    EXPECT_EQ(report["devices"]["disk"]["pid"].as_count(), 4242U);
}

TEST_F(Views, TheReportNamesDeviceAndReasonOfFramesThatDidNotArrive) {
    const Value ledger = make_report(status)["ledger"];
    EXPECT_EQ(to_json(ledger["streams"].items()[0]["branches"].items()[0]),
              R"({"from":"board","to":["left","right"],"sent":100,"delivered":0,"forwarded":70,"offered":0,)"
              R"("in_flight":0,"not_delivered":[{"device":"left","reason":"filtered","frames":20},)"
              R"({"device":"right","reason":"filtered","frames":10}]})");
    EXPECT_TRUE(holds(to_json(ledger["copies"]), R"({"device":"thin","reason":"queue_full","frames":75})"));
}

TEST_F(Views, OwnCountersAreGroupedAndNeverReplaceTheLedgers) {
    readout(board).too_large = 1;
    const Value entry = make_report(status)["devices"]["board"];
    EXPECT_EQ(to_json(entry["injected"]), R"({"drop":3})");
    EXPECT_EQ(entry["frames_in"].as_count(), 101U);
    EXPECT_EQ(entry["frames_out"].as_count(), 100U);
}

TEST_F(Views, MetricsHaveThePublishedNamesAndLabels) {
    const std::string text = metrics_text(status);
    for (
        const char* line : {
            R"(weir_socket_messages_total{node="lab",device="board",channel="out",index="0",direction="tx"} 11)",
            R"(weir_socket_blocked_seconds_total{node="lab",device="board",channel="out",index="0"} 1.5)",
            R"(weir_frames_total{node="lab",device="board",source="station=9,thread=1"} 50)",
            R"(weir_frames_total{node="lab",device="board",source="overflow"} 25)",
            R"(weir_frames_missing_total{node="lab",device="board",source="station=9,thread=1"} 2)",
            R"(weir_frames_dropped_total{node="lab",device="board",reason="pool_full"} 0)",
            R"(weir_frames_dropped_total{node="lab",device="thin",reason="queue_full"} 75)",
            R"(weir_frames_lost_total{node="lab",device="thin",reason="queue_full"} 0)",
            R"(weir_device_state{node="lab",device="disk",state="finished"} 1)",
            R"(weir_readout_injected_drop_total{node="lab",device="board"} 3)",
            R"(weir_ledger_balanced{node="lab"} 1)",
        }) {
        EXPECT_TRUE(holds(text, line + std::string("\n")));
    }
    EXPECT_FALSE(holds(text, R"(weir_frames_missing_total{node="lab",device="board",source="station=10)"));
}

TEST_F(Views, UsersTextStaysText) {
    status.node = "a\"b\\c\nd\xff\x1b[2J";
    EXPECT_TRUE(holds(metrics_text(status), "{node=\"a\\\"b\\\\c\\nd\xef\xbf\xbd"));
    EXPECT_FALSE(holds(summary_text(status), "\x1b"));
}

TEST_F(Views, TheSummaryShowsLossesAndTheVerdict) {
    EXPECT_TRUE(holds(summary_text(status), "thin: 75 queue_full ("));
    EXPECT_TRUE(holds(summary_text(status), "The quality of the run is degraded.\n"));
    EXPECT_TRUE(holds(summary_text(status), "board: 3 injected (drop)\n"));
    --device(disk).held;
    EXPECT_TRUE(holds(summary_text(status), "The run failed:\n  the ledger does not balance: device 'disk'"));
}

TEST_F(Views, ALongTableOfSourcesKeepsThoseWithTrouble) {
    std::vector<NamedSource> many(100, {"board", {"fec"}, {.flags = SourceCounts::has_sequence}});
    for (std::size_t i = 0; i < many.size(); ++i) {
        many[i].counts.id[0] = i;
    }
    many[99].counts.missing = 1;
    EXPECT_TRUE(holds(sources_text(many), "fec=99"));
    EXPECT_TRUE(holds(sources_text(many), "and 60 more"));
}

TEST_F(Views, ProgressGivesRecentRatesAndFitsTheTerminal) {
    keep_running();
    const NodeStatus before = status;
    status.elapsed += 500ms;
    readout(board).published += 10;
    EXPECT_TRUE(holds(progress_text(status, before, 200), "(20 frames/s"));
    EXPECT_EQ(progress_text(status, status, 7), "running");
}

TEST_F(Views, ProbesNameTheDeviceThatIsNotReady) {
    keep_running();
    EXPECT_EQ(get("/readyz").code, 200);
    device(disk).state = DeviceState::restarting;
    EXPECT_EQ(get("/readyz").code, 503);
    EXPECT_EQ(get("/readyz").body, "disk: restarting\n");
    EXPECT_EQ(get("/healthz").code, 200);
    device(disk).state = DeviceState::failed;
    EXPECT_EQ(get("/healthz").code, 503);
}

std::uint16_t port_of(const HttpServer& server) {
    return static_cast<std::uint16_t>(std::stoi(server.url().substr(server.url().rfind(':') + 1)));
}

Fd send_to(const HttpServer& server, std::string_view request) {
    Fd client(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{AF_INET, htons(port_of(server)), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(::connect(client.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    EXPECT_EQ(::write(client.get(), request.data(), request.size()), std::ssize(request));
    return client;
}

std::string ask(const HttpServer& server, const std::string& request) {
    const Fd client = send_to(server, request + " HTTP/1.1\r\n\r\n");
    std::string answer;
    std::array<char, 4096> part{};
    for (ssize_t size = 0; (size = ::read(client.get(), part.data(), part.size())) > 0;) {
        answer.append(part.data(), static_cast<std::size_t>(size));
    }
    return answer;
}

TEST_F(Views, TheServerAnswersBesideSilentClients) {
    const HttpServer server({.port = 0}, [&] { return status; });
    std::vector<Fd> silent(20);
    for (Fd& client : silent) {
        client = send_to(server, "");
    }
    EXPECT_TRUE(holds(ask(server, "GET /metrics?x=1"), "weir_ledger_balanced"));
    EXPECT_TRUE(holds(ask(server, "GET /"), "api/status"));
    EXPECT_TRUE(holds(ask(server, "GET /nothing"), "HTTP/1.1 404"));
    EXPECT_TRUE(holds(ask(server, "POST /metrics"), "HTTP/1.1 405"));
}

TEST_F(Views, TheServerRefusesWhatIsNoRequestOrTooLong) {
    const HttpServer server({.port = 0}, [&] { return status; });
    EXPECT_TRUE(holds(ask(server, "\x01\x02"), "HTTP/1.1 400"));
    EXPECT_TRUE(holds(ask(server, "GET /" + std::string(40000, 'a')), "HTTP/1.1 431"));
    EXPECT_TRUE(ask(server, "HEAD /metrics").ends_with("\r\n\r\n"));
    EXPECT_EQ(fetch_report(server.url() + "/")["run"].as_count(), 7U);
}

TEST_F(Views, AStatusThatCannotBeReadIsAnErrorPage) {
    const HttpServer server({.port = 0}, []() -> NodeStatus { throw Error("torn page"); });
    EXPECT_TRUE(holds(ask(server, "GET /metrics"), "HTTP/1.1 500"));
}

TEST_F(Views, TwoServersNeverShareAPort) {
    const auto read = [&] { return status; };
    const HttpServer first({.port = 0}, read);
    EXPECT_THROW(HttpServer({.port = port_of(first), .is_default = false}, read), Error);
    EXPECT_NE(HttpServer({.port = port_of(first), .is_default = true}, read).url(), first.url());
}

TEST_F(Views, ChildProgramsInheritNothingFromTheServer) {
    const auto inheritable = [] {
        int count = 0;
        for (int fd = 0; fd < 256; ++fd) {
            count += ::fcntl(fd, F_GETFD) == 0 ? 1 : 0;
        }
        return count;
    };
    const int before = inheritable();
    const auto handler = std::signal(SIGPIPE, SIG_DFL);
    const HttpServer server({.port = 0},
                            [&] { return NodeStatus{.run = static_cast<unsigned>(inheritable())}; });
    EXPECT_TRUE(holds(ask(server, "GET /api/status"), "\"run\": " + std::to_string(before) + ","));
    EXPECT_EQ(std::signal(SIGPIPE, handler), SIG_DFL);
}

}  // namespace
}  // namespace weir
