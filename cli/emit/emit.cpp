#include <algorithm>

#include "cli/emit/outlet_intake.h"
#include "cli/emit/source.h"
#include "cli/flags.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/units.h"
#include "core/text.h"

namespace weir::cli::emit {
namespace {

std::unique_ptr<Outlet> open_outlet(const Arguments& arguments, InterruptibleWait& wait) {
    const Value to = flag_value("--to", arguments.get("--to").value_or(""));
    const std::string text = to.as_text();
    const std::string scheme = lower_case(text.substr(0, 6));
    if (scheme != "udp://" && scheme != "tcp://") {
        to.fail("expected udp://HOST:PORT to send to, or tcp://HOST:PORT to listen on, but found " +
                to.describe());
    }
    const Endpoint endpoint = parse_endpoint(flag_value("--to", text.substr(scheme.size())));
    if (endpoint.host.empty() || (scheme == "udp://" && endpoint.port == 0)) {
        to.fail(fmt::format("name both the host and the port, as in {}127.0.0.1:6006", scheme));
    }
    if (scheme == "tcp://") {
        if (arguments.has("--interface") || arguments.has("--ttl")) {
            to.fail("--interface and --ttl go with a multicast group, not with TCP");
        }
        return open_tcp_outlet(endpoint, wait);
    }
    const Value ttl = flag_value("--ttl", arguments.get("--ttl").value_or("1"));
    if (ttl.as_count() > UINT8_MAX) {
        ttl.fail("expected a number from 0 to 255");
    }
    return open_udp_outlet(
        endpoint, {arguments.get("--interface").value_or(""), static_cast<int>(ttl.as_count())}, wait);
}

void play(readout::Board& board, OutletIntake& intake, InterruptibleWait& wait) {
    board.start();
    while (!wait.stopped()) {
        const readout::Board::Poll result = board.poll();
        intake.flush();
        if (result == readout::Board::Poll::ended) {
            intake.deliver(std::array{readout::Piece{.kind = readout::Piece::Kind::stream_end}});
            intake.flush();
            return;
        }
        wait.sleep_until(result == readout::Board::Poll::idle ? board.deadline() : Instant());
    }
}

Value report_of(const OutletIntake::Totals& totals, const Outlet& outlet, const NamedCounters& counters,
                Duration time) {
    Value report;
    report.set("frames", totals.frames);
    report.set("bytes", totals.bytes);
    if (outlet.datagram_limit() != 0) {
        report.set("datagrams", totals.datagrams);
    } else {
        report.set("connections", outlet.connections());
    }
    report.set("stray_bytes", totals.stray_bytes);
    report.set("seconds", to_seconds(time));
    Value& injected = report.set("injected", Value::map());
    for (const CounterReading& counter : counters.read()) {
        if (constexpr std::string_view group = "injected."; counter.name.starts_with(group)) {
            injected.set(counter.name.substr(group.size()), counter.value);
        }
    }
    return report;
}

void show(const Value& report, Duration time) {
    const auto counted = [&](std::string_view plural) {
        const std::uint64_t count = report[plural].as_count();
        return fmt::format("{} {}", count_text(count),
                           plural.substr(0, plural.size() - (count == 1 ? 1 : 0)));
    };
    const bool is_udp = report.has("datagrams");
    fmt::print("Sent {}, {}, {} in {}\n", counted("frames"), size_text(report["bytes"].as_count()),
               is_udp ? "as " + counted("datagrams") : "over " + counted("connections"), duration_text(time));
    if (const std::uint64_t stray = report["stray_bytes"].as_count(); stray != 0) {
        fmt::print("{} {} that belong to no frame\n", is_udp ? "Left out" : "That includes",
                   size_text(stray));
    }
    std::string faults;
    for (const Value::Entry& entry : report["injected"].entries()) {
        if (entry.value.as_count() != 0) {
            faults += fmt::format("{}{} {}", faults.empty() ? "" : ", ", entry.key,
                                  count_text(entry.value.as_count()));
        }
    }
    fmt::print("Injected: {}\n", faults.empty() ? "nothing" : faults);
}

int run(const Arguments& arguments) {
    set_log_name("emit");
    const Source source = plan_source(arguments);
    const auto duration = arguments.get("--duration");
    const Duration limit = duration ? flag_value("--duration", *duration).as_duration() : Duration::max();

    InterruptibleWait wait;
    const std::unique_ptr<Outlet> outlet = open_outlet(arguments, wait);
    OutletIntake intake(source.plan, *outlet, source.frame_limit);
    const auto counters = std::make_unique<NamedCounters>();
    SharedText trouble;
    std::string failure;
    const readout::BoardContext context{.device = source.name,
                                        .options = source.plan.driver_options,
                                        .format = source.plan.format,
                                        .intake = intake,
                                        .waiter = wait.waiter(),
                                        .counters = *counters,
                                        .trouble = trouble,
                                        .fail_run = [&](const std::string& cause) { failure = cause; }};
    const std::unique_ptr<readout::Board> board = source.plan.driver->open(context);

    outlet->wait_for_peer();
    const Instant start = now();
    wait.stop_at(start + std::min(limit, never - start));
    play(*board, intake, wait);
    const Duration time = now() - start;

    const Value report = report_of(intake.totals(), *outlet, *counters, time);
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(report, 2));
    } else {
        show(report, time);
    }
    if (intake.totals().bytes == 0 && intake.totals().stray_bytes != 0 && !wait.stopped()) {
        failure = "nothing in the stream matches the format: check its magic, byte_order and length";
    }
    if (!failure.empty()) {
        throw Error(failure);
    }
    return 0;
}

}  // namespace
}  // namespace weir::cli::emit

namespace weir::cli {

Command emit_command() {
    return {
        .name = "emit",
        .summary = "Stand in for a board: play files or generated frames as UDP or TCP",
        .parameters =
            {{.names = "SOURCE",
              .help = "Captures, recordings or raw streams; or a node's YAML file with a sim readout",
              .repeats = true},
             {"--to", "udp://HOST:PORT to send to, or tcp://HOST:PORT to listen on", "URL", true},
             {"--generate", "Make frames in the format sim"},
             {"--frames", "Stop after this many frames", "N"},
             {"--duration", "Stop after this time, such as 30s", "TIME"},
             {"--size", "The size of a generated frame; 1KiB unless given", "SIZE"},
             {"--sources", "How many generated sources take turns", "N"},
             {"--format", "Where frames end: a preset, a YAML file or YAML", "FORMAT"},
             {"--udp-port", "Take only a capture's datagrams to this port", "PORT"},
             {"--device", "Which readout of a node's file, or of a recording", "NAME"},
             {"--loops", "Play the files this often; 0 is without end", "N"},
             {"--rate", "max (the default), recorded, or a rate such as 10kHz or 1Gbit/s", "RATE"},
             {.names = "--fault",
              .help = "drop, repeat, swap, corrupt, truncate, stall or disconnect, at frames or by chance",
              .value = "KIND=WHERE[:TIME]",
              .repeats = true},
             {.names = "--set",
              .help = "Change one key of the sim driver, such as faults.seed=7",
              .value = "KEY=VALUE",
              .repeats = true},
             {"--interface", "For a multicast group: the interface to send from", "NAME"},
             {"--ttl", "For a multicast group: the hop limit; 1 unless given", "N"},
             {"--json", "Print JSON"}},
        .run = emit::run,
        .footer =
            "Examples:\n"
            "  weir emit capture.pcapng --udp-port 6006 --to udp://127.0.0.1:6006 --rate 10kHz\n"
            "  weir emit --generate --frames 100000 --size 8KiB --to tcp://127.0.0.1:2424\n"
            "  weir emit data/run-000001 --to tcp://127.0.0.1:2424 --fault drop=0.1% --fault "
            "disconnect=500:2s"};
}

}  // namespace weir::cli
