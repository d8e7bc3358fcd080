#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "cli/command.h"
#include "cli/emit/outlet.h"
#include "cli/flags.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/make_value.h"
#include "core/options/units.h"
#include "core/options/yaml.h"
#include "core/text.h"
#include "drivers/drivers.h"
#include "format/framer.h"
#include "format/layout.h"
#include "node/config/overrides.h"
#include "node/config/schema.h"
#include "readout/context_keeper.h"
#include "readout/plan.h"

namespace weir::cli::emit {
namespace {

constexpr std::size_t batch_bytes = 256 * kib;
constexpr std::size_t frames_per_scan = 256;

std::size_t longest_frame(const readout::ReadoutPlan& plan) {
    const ByteCount header = plan.format.has_stream_header() ? format::longest_stream_header : 0;
    return std::max<ByteCount>({plan.longest, std::min(plan.format.longest(), 16 * mib), header});
}

std::string too_long(std::size_t size, std::size_t limit) {
    return fmt::format("a frame of {} bytes does not fit a UDP datagram, which holds {}: send it --to tcp://",
                       count_text(size), count_text(limit));
}

/// Takes a simulated board's pieces, and sends them as the real board would have: a datagram as it is, a
/// frame with its padding, and a stream either as it is or as one datagram for each frame.
class OutletIntake final : public readout::Intake {
public:
    /// What the kernel has taken.
    struct Totals {
        std::uint64_t frames = 0;
        std::uint64_t bytes = 0;
        std::uint64_t datagrams = 0;
        /// Bytes of a stream that are in no frame. They have no datagram to go in, but TCP carries them.
        std::uint64_t stray_bytes = 0;
    };

    /// Throws UsageError if the plan's data is known not to suit the outlet.
    OutletIntake(const readout::ReadoutPlan& plan, Outlet& outlet, std::uint64_t frame_limit)
        : format_(plan.format),
          outlet_(outlet),
          datagram_limit_(outlet.datagram_limit()),
          limit_(frame_limit),
          stream_(longest_frame(plan) + plan.needs.room),
          framer_(plan.format, longest_frame(plan)) {
        if (datagram_limit_ == 0) {
            return;
        }
        if (plan.needs.gives_stream && format_.length() == format::Format::Length::any) {
            throw UsageError(
                "a raw stream has no datagrams: say with --format where its frames end, or send it --to "
                "tcp://");
        }
        const ByteCount known =
            format_.length() == format::Format::Length::fixed ? format_.longest() : plan.needs.longest;
        if (known > datagram_limit_) {
            throw UsageError(too_long(known, datagram_limit_));
        }
    }

    /// Sends what has been gathered.
    void flush() {
        const std::size_t sent = ends_.empty() ? 0 : outlet_.send(bytes_, ends_);
        for (const std::size_t frames : std::span(frames_).first(sent)) {
            totals_.frames += frames;
        }
        totals_.bytes += sent == 0 ? 0 : ends_[sent - 1];
        totals_.datagrams += datagram_limit_ == 0 ? 0 : sent;
        if (sent < ends_.size()) {
            // A signal or the time limit interrupted the send. Nothing may follow a frame that was cut short.
            limit_ = 0;
            outlet_.disconnect();
        }
        bytes_.clear();
        ends_.clear();
        frames_.clear();
    }

    const Totals& totals() const { return totals_; }

    ByteSpan room(std::size_t /*least*/) override { return ByteSpan(stream_).subspan(filled_); }
    ByteSpan borrow() override { return {}; }
    void give_back(ByteSpan /*slot*/) override {}
    /// Throws Error for a frame that no datagram can hold.
    void deliver(std::span<const readout::Piece> pieces) override {
        for (const readout::Piece& piece : pieces) {
            if (piece.kind == readout::Piece::Kind::bytes ||
                piece.kind == readout::Piece::Kind::transfer_end) {
                take_stream(piece.data);
                continue;
            }
            if (filled_ != 0 || !framer_.is_between_frames()) {
                scan(format::Ending::closed);
            }
            if (wanted() != 0) {
                take_whole(piece);
            }
        }
    }

    void mark(const runtime::DriverCursor& /*mark*/) override {}
    Progress progress() const override { return {}; }
    void publish() override { flush(); }
    std::uint64_t wanted() const override { return limit_ - std::min(limit_, taken_); }
    std::uint64_t numbered() const override { return taken_; }
    std::uint64_t completed() const override { return taken_; }
    ByteSpan pool() const override { return {}; }
    std::size_t slot_size() const override { return stream_.size(); }

private:
    void take_stream(ByteView data) {
        while (!data.empty() && wanted() != 0) {
            const ByteSpan free = room(1);
            const std::size_t size = std::min(free.size(), data.size());
            if (data.data() != free.data()) {
                std::memcpy(free.data(), data.data(), size);
            }
            filled_ += size;
            data = data.subspan(size);
            scan(format::Ending::open);
        }
    }

    void scan(format::Ending ending) {
        ByteView rest = ByteView(stream_).first(filled_);
        for (bool more = true; more && wanted() != 0;) {
            found_.resize(std::min<std::uint64_t>(frames_per_scan, wanted()));
            const format::Framer::Scan result = framer_.scan(rest, ending, found_);
            if (result.has_header) {
                send_header();
            }
            std::size_t done = result.header;
            for (const format::FrameSpan& span : std::span(found_).first(result.frames)) {
                const ByteView frame = rest.subspan(span.offset, span.length);
                if (datagram_limit_ != 0) {
                    const std::size_t stride = stride_of(frame);
                    add(rest.subspan(span.offset, std::min(stride, rest.size() - span.offset)), stride, 1);
                } else {
                    const std::size_t size = span.offset + span.length - done;
                    add(rest.subspan(done, size), size, 1);
                    done += size;
                }
            }
            if (datagram_limit_ == 0 && done < result.consumed) {
                add(rest.subspan(done, result.consumed - done), result.consumed - done, 0);
            }
            totals_.stray_bytes += result.skipped + result.too_large_bytes;
            rest = rest.subspan(result.consumed);
            more = result.frames == found_.size() || result.has_header;
        }
        filled_ = wanted() == 0 ? 0 : rest.size();
        std::memmove(stream_.data(), rest.data(), filled_);
    }

    /// A board sends its header only at the start of a connection. So the same header is not sent again, and
    /// another one gets a new connection.
    void send_header() {
        const ByteView header = framer_.header().bytes();
        if (datagram_limit_ != 0 || std::ranges::equal(header, header_)) {
            return;
        }
        header_.assign(header.begin(), header.end());
        flush();
        if (totals_.bytes != 0) {
            outlet_.disconnect();
        }
        outlet_.set_header({});
        add(header, header.size(), 0);
        flush();
        outlet_.set_header(header);
    }

    void take_whole(const readout::Piece& piece) {
        if (piece.kind == readout::Piece::Kind::stream_end) {
            framer_.resume(0);
        } else if (readout::adopt_header(framer_, piece)) {
            send_header();
        } else if (piece.kind == readout::Piece::Kind::interruption) {
            flush();
            outlet_.disconnect();
        } else if (piece.kind == readout::Piece::Kind::frame && framer_.is_frame(piece.data)) {
            add(piece.data, stride_of(piece.data), 1);
        } else if (piece.kind == readout::Piece::Kind::datagram && framer_.split(piece.data, found_)) {
            add(piece.data, piece.data.size(), found_.size());
        } else if (piece.kind == readout::Piece::Kind::skipped && datagram_limit_ != 0) {
            totals_.stray_bytes += piece.data.size();
        } else if (piece.kind != readout::Piece::Kind::context &&
                   piece.kind != readout::Piece::Kind::padding) {
            add(piece.data, piece.data.size(), 0);
        }
    }

    /// `frame`'s length with its padding.
    std::size_t stride_of(ByteView frame) const {
        const std::optional<format::LengthRule>& stride = format_.layout().stride;
        return stride ? stride->read(frame.data()) : frame.size();
    }

    /// Gathers one unit: `data`, and zeroes up to `size`.
    void add(ByteView data, std::size_t size, std::size_t frames) {
        if (datagram_limit_ != 0 && size > datagram_limit_) {
            flush();
            throw Error(too_long(size, datagram_limit_));
        }
        bytes_.insert(bytes_.end(), data.begin(), data.end());
        bytes_.resize(bytes_.size() + size - data.size());
        ends_.push_back(bytes_.size());
        frames_.push_back(frames);
        taken_ += frames;
        if (bytes_.size() >= batch_bytes) {
            flush();
        }
    }

    const format::Format& format_;
    Outlet& outlet_;
    std::size_t datagram_limit_;
    std::uint64_t limit_;
    std::uint64_t taken_ = 0;
    Totals totals_;

    /// Its first `filled_` bytes are not framed yet.
    std::vector<std::byte> stream_;
    std::size_t filled_ = 0;
    format::Framer framer_;
    std::vector<format::FrameSpan> found_;
    /// The stream's header that was sent last.
    std::vector<std::byte> header_;

    /// The gathered units: their bytes, and for each its end and its number of frames.
    std::vector<std::byte> bytes_;
    std::vector<std::size_t> ends_;
    std::vector<std::size_t> frames_;
};

/// What `weir emit` plays.
struct Source {
    /// The readout's name, which also picks the streams of a recording.
    std::string name;
    readout::ReadoutPlan plan;
    std::uint64_t frame_limit = UINT64_MAX;
};

/// The parts of a readout that matter here.
struct Readout {
    std::string name = "board";
    Value driver;
    Value format;
    Value formats;
    std::string folder;
};

bool is_node_file(std::string_view path) {
    const std::string name = lower_case(path);
    return name.ends_with(".yaml") || name.ends_with(".yml") || name.ends_with(".json");
}

/// A `--set` key is the driver's, unless it starts at the top of a node's file.
node::Overrides settings(const Arguments& arguments, bool of_node) {
    node::Overrides chosen{.set = arguments.all("--set")};
    std::erase_if(chosen.set, [&](const std::string& setting) {
        return of_node != (setting.starts_with("devices.") || setting.starts_with("formats."));
    });
    return chosen;
}

Readout from_node_file(const std::string& path, const Arguments& arguments) {
    Value document = load_yaml(path);
    node::apply_settings(document, settings(arguments, true));
    std::vector<std::string_view> names;
    for (const Value::Entry& entry : document["devices"].entries()) {
        const Value& type = entry.value["driver"]["type"];
        if (type.is_scalar() && type.as_text() == drivers::sim_driver().name) {
            names.push_back(entry.key);
        }
    }
    if (names.empty()) {
        throw UsageError(path + " has no readout with the sim driver, and so nothing to play");
    }
    if (names.size() > 1 && !arguments.has("--device")) {
        throw UsageError(fmt::format("{} has {} sim readouts: choose one, as with --device {}", path,
                                     names.size(), names.front()));
    }
    const std::string name = arguments.get("--device").value_or(std::string(names.front()));
    if (std::ranges::find(names, name) == names.end()) {
        throw UsageError(fmt::format("--device: {} has no sim readout {}{}", path, in_quotes(name),
                                     suggestion(name, names)));
    }
    const Value& device = document["devices"][name];
    const std::string whole = absolute_path(path, "");
    return {name, device["driver"], device["format"], document["formats"],
            whole.substr(0, whole.rfind('/') + 1)};
}

Readout from_flags(const std::vector<std::string>& paths, const Arguments& arguments) {
    if (paths.empty() != arguments.has("--generate")) {
        throw UsageError("weir emit: name the files to play, or give --generate, but not both");
    }
    if (!settings(arguments, true).set.empty()) {
        throw UsageError("--set: without a node's file, give keys of the sim driver, such as faults.seed=7");
    }
    Readout readout;
    readout.driver.set("type", drivers::sim_driver().name);
    readout.driver.set_place(flag_value("weir emit", "").place());
    for (const std::string& path : paths) {
        Value* list = readout.driver.find("replay");
        (list != nullptr ? *list : readout.driver.set("replay", {})).push(flag_value("weir emit", path));
    }
    if (const auto device = arguments.get("--device")) {
        readout.driver.set("device", flag_value("--device", *device));
    }
    return readout;
}

/// The map under `key`, made if it is not there.
Value& section(Value& parent, std::string_view key, const Place& place) {
    if (parent[key].is_null()) {
        parent.erase(key);
        parent.append({std::string(key), place, Value::map()}).set_place(place);
    }
    if (!parent[key].is_map()) {
        parent[key].fail(fmt::format("'{}' must be a map", key));
    }
    return *parent.find(key);
}

/// `drop=3,7`, `corrupt=0.1%` or `stall=100:2s`.
void add_fault(Value& driver, std::string_view text) {
    const Value whole = flag_value("--fault", std::string(text));
    const std::vector<std::string_view> sides = split(text, '=');
    const std::vector<std::string_view> parts = split(sides.back(), ':');
    if (sides.size() != 2 || parts.size() > 2 || parts.front().empty()) {
        whole.fail("expected a fault such as drop=3,7 or corrupt=0.1% or stall=100:2s, but found " +
                   in_quotes(text));
    }
    const auto value = [](std::string_view part) { return flag_value("--fault", std::string(part)); };
    Value& rule = section(section(driver, "faults", whole.place()), sides.front(), whole.place());
    if (const std::string_view where = parts.front(); where.ends_with('%')) {
        const double percent = value(where.substr(0, where.size() - 1)).as_number();
        if (!(percent >= 0 && percent <= 100)) {
            whole.fail("a chance is from 0% to 100%, not " + in_quotes(where));
        }
        rule.set("probability", percent / 100);
    } else {
        Value positions = list_of(rule["at"].items());
        for (const std::string_view position : split(where, ',')) {
            positions.push(value(position));
        }
        rule.set("at", positions);
    }
    if (parts.size() == 2) {
        rule.erase("duration");
        rule.append({"duration", whole.place(), value(parts.back())});
    }
}

void apply_flags(Value& driver, const Arguments& arguments) {
    const auto copy = [&](std::string_view flag, Value& map, std::string_view key) {
        if (const auto text = arguments.get(flag)) {
            map.set(key, flag_value(flag, *text));
        }
    };
    if (arguments.has("--generate") || driver.has("generate")) {
        Value& generate = section(driver, "generate", driver.place());
        copy("--frames", generate, "frames");
        copy("--size", generate, "size");
        copy("--sources", generate, "sources");
    } else if (arguments.has("--size") || arguments.has("--sources")) {
        throw UsageError("weir emit: --size and --sources go with --generate");
    }
    copy("--udp-port", driver, "udp_port");
    copy("--loops", driver, "loops");
    copy("--rate", driver, "rate");
    for (const std::string& fault : arguments.all("--fault")) {
        add_fault(driver, fault);
    }
    node::apply_settings(driver, settings(arguments, false));
}

/// Makes a readout with the sim driver from the flags, or takes it from a node's file and applies them.
/// Throws UsageError.
Source plan_source(const Arguments& arguments) {
    const std::vector<std::string> paths = arguments.all("SOURCE");
    Readout readout = paths.size() == 1 && is_node_file(paths.front())
                          ? from_node_file(paths.front(), arguments)
                          : from_flags(paths, arguments);
    apply_flags(readout.driver, arguments);
    const auto format = arguments.get("--format");

    Value options;
    options.set_place(readout.driver.place());
    options.set("driver", readout.driver);
    options.set("format",
                node::resolve_format(format ? format_description(*format) : readout.format, readout.formats));
    options = apply_schema(readout::readout_type().schema, options, "the readout", readout.folder);
    Source source{readout.name,
                  readout::plan_readout(readout.name, options, {&drivers::sim_driver()}, readout.folder)};
    if (const auto frames = arguments.get("--frames"); frames && !readout.driver.has("generate")) {
        source.frame_limit = flag_value("--frames", *frames).as_count();
    }
    return source;
}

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
    const Value ttl = flag_or(arguments, "--ttl", "1");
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
             repeated("--fault",
                      "drop, repeat, swap, corrupt, truncate, stall or disconnect, at frames or by chance",
                      "KIND=WHERE[:TIME]"),
             repeated("--set", "Change one key of the sim driver, such as faults.seed=7", "KEY=VALUE"),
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
