#include <fmt/core.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <memory>
#include <optional>

#include "cli/flags.h"
#include "cli/inputs.h"
#include "cli/tap/feeds.h"
#include "cli/tap/row_sample.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/options.h"
#include "core/options/units.h"
#include "core/text.h"
#include "core/waiter.h"
#include "devices/sinks/tap/sample.h"
#include "format/layout.h"
#include "monitoring/summary.h"
#include "node/supervisor/signals.h"

namespace weir::cli {
namespace {

struct FrameStyle {
    bool json = false;
    /// Dumps the bytes even of a frame that has a format.
    bool hex = false;
    /// The most bytes in a dump.
    ByteCount bytes = 0;
};

constexpr std::size_t row_bytes = 16;

std::string sender_text(const SocketAddress& sender) {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{'0'};
    ::getnameinfo(sender.get(), sender.size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV);
    return Endpoint{host.data(), static_cast<std::uint16_t>(std::stoul(port.data()))}.text();
}

std::string clock_text(WallTime time) {
    const auto seconds = static_cast<std::time_t>(time / 1'000'000'000);
    std::tm parts{};
    ::localtime_r(&seconds, &parts);
    return fmt::format("{:02}:{:02}:{:02}.{:03}", parts.tm_hour, parts.tm_min, parts.tm_sec,
                       time / 1'000'000 % 1000);
}

Value ticks_value(format::Ticks ticks) {
    return ticks <= UINT64_MAX ? Value(static_cast<std::uint64_t>(ticks)) : Value(fmt::format("{}", ticks));
}

/// The counter and the time, as far as the format has them.
Value counters_of(const TappedFrame& frame) {
    const format::Layout& layout = frame.format.layout();
    Value counters = Value::map();
    if (frame.bytes.size() >= layout.header && layout.sequence && layout.sequence->is_in(frame.bytes)) {
        counters.set("sequence", ticks_value(layout.sequence->counter.read(frame.bytes.data())));
    }
    if (frame.bytes.size() >= layout.header && layout.time) {
        counters.set("time", ticks_value(layout.time->ticks.read(frame.bytes.data())));
    }
    if (layout.optional_time && layout.optional_time->when.holds(frame.bytes)) {
        counters.set("time", ticks_value(layout.optional_time->time.ticks.read(frame.bytes.data())));
    }
    return counters;
}

std::string hex_of(ByteView bytes, std::string_view after_each) {
    std::string text;
    for (const std::byte byte : bytes) {
        text += fmt::format("{:02x}{}", std::to_integer<unsigned>(byte), after_each);
    }
    return text;
}

std::string hex_dump(ByteView bytes) {
    std::string text;
    for (std::size_t offset = 0; offset < bytes.size(); offset += row_bytes) {
        const ByteView row = bytes.subspan(offset, std::min(row_bytes, bytes.size() - offset));
        const std::size_t half = std::min(row_bytes / 2, row.size());
        std::string letters(bytes_text(row));
        std::ranges::replace_if(
            letters, [](char letter) { return letter < ' ' || letter > '~'; }, '.');
        text += fmt::format("  {:04x}  {:<24} {:<24} |{}|\n", offset, hex_of(row.first(half), " "),
                            hex_of(row.subspan(half), " "), letters);
    }
    return text;
}

Value frame_json(const TappedFrame& frame) {
    Value json;
    if (frame.sender) {
        json.set("sender", sender_text(*frame.sender));
        json.set("malformed", frame.malformed);
    } else if (!frame.path.empty()) {
        json.set("path", frame.path);
        json.set("sender", frame.address.empty() ? Value() : Value(frame.address.text()));
    } else {
        json.set("node", frame.node);
        json.set("device", frame.device);
        json.set("stream", frame.stream);
    }
    json.set("number", frame.number);
    json.set("arrival", frame.arrival);
    json.set("size", frame.bytes.size());
    json.set("source", devices::source_of(frame.format, frame.bytes));
    const Value counters = counters_of(frame);
    for (const Value::Entry& entry : counters.entries()) {
        json.set(entry.key, entry.value);
    }
    json.set("fields", devices::decode_fields(frame.format, frame.bytes));
    return json;
}

/// When and from where the frame came, as far as that is known.
std::string arrival_text(const TappedFrame& frame) {
    const std::string origin = frame.sender             ? sender_text(*frame.sender)
                               : !frame.address.empty() ? frame.address.text()
                               : !frame.path.empty()    ? frame.path
                                                        : frame.device;
    return frame.arrival == 0 ? origin : clock_text(frame.arrival) + "  " + origin;
}

/// Whole lines, with nothing in them that a terminal would obey.
std::string frame_text(const TappedFrame& frame, const RowSample& rows, const FrameStyle& style) {
    const Value fields = devices::decode_fields(frame.format, frame.bytes);
    const Value counters = counters_of(frame);
    const bool dump = style.hex || (fields.entries().empty() && counters.entries().empty() &&
                                    recording::tables_in(frame.format).empty());
    const ByteView shown = frame.bytes.first(std::min<ByteCount>(frame.bytes.size(), dump ? style.bytes : 0));
    if (style.json) {
        Value json = frame_json(frame);
        if (dump) {
            json.set("hex", hex_of(shown, ""));
        }
        std::string text = to_json(json);
        return monitoring::without_controls(text.insert(text.size() - 1, rows.json_members())) + "\n";
    }
    std::string line = fmt::format("{}  #{}  {} bytes{}", arrival_text(frame), frame.number,
                                   frame.bytes.size(), frame.malformed ? "  malformed" : "");
    for (const Value* values : {&fields, &counters}) {
        for (const Value::Entry& entry : values->entries()) {
            line += fmt::format("  {}={}", entry.key, entry.value.as_text());
        }
    }
    return monitoring::without_controls(line) + "\n" + hex_dump(shown) + rows.text();
}

/// After this long with nothing to show, the user gets a hint.
constexpr Duration patience = 3s;
/// The loop checks for signals after this many frames.
constexpr unsigned burst = 256;

/// What `--device` and `--source` let through.
class Selection {
public:
    explicit Selection(const Arguments& arguments) : devices_(arguments.all("--device")) {
        for (const std::string& text : arguments.all("--source")) {
            sources_.push_back(parse_source(text));
        }
    }

    /// Throws UsageError if `--source` names a field that the format lacks.
    void check(const format::Format& format) const {
        const std::vector<std::string_view> names = format.field_names();
        for (const SourceId& id : sources_) {
            for (const auto& [name, value] : id) {
                if (format.field(name) == nullptr) {
                    throw UsageError(
                        fmt::format("--source: the frames have no field {}{}", in_quotes(name),
                                    names.empty() ? "; give a --format that has" : suggestion(name, names)));
                }
            }
        }
    }

    bool keeps(const TappedFrame& frame) const {
        const auto holds = [&](const auto& wanted) {
            const format::Field* field = frame.format.field(wanted.first);
            return field != nullptr && frame.bytes.size() >= frame.format.header() &&
                   field->read(frame.bytes.data()) == wanted.second;
        };
        const auto matches = [&](const SourceId& id) { return std::ranges::all_of(id, holds); };
        return (devices_.empty() || std::ranges::find(devices_, frame.device) != devices_.end()) &&
               (sources_.empty() || std::ranges::any_of(sources_, matches));
    }

private:
    std::vector<std::string> devices_;
    std::vector<SourceId> sources_;
};

/// Prints a sample of the frames that it is given.
class Viewer {
public:
    Viewer(const Arguments& arguments, std::string_view usual_rate)
        : style_{arguments.has("--json"), arguments.has("--hex"),
                 flag_or(arguments, "--bytes", "128").as_size()},
          sampler_(flag_or(arguments, "--rate", usual_rate)),
          rows_(flag_or(arguments, "--rows", "5").as_count()),
          most_(arguments.has("--count") ? flag_or(arguments, "--count").as_count() : UINT64_MAX) {
        if (most_ == 0) {
            throw UsageError("--count: it must be 1 or more");
        }
    }

    /// Takes every frame, since one that is not shown may set state that the rows of the next ones use.
    void offer(const TappedFrame& frame, bool is_wanted) {
        const recording::RecordedFrame numbered{frame.number, frame.arrival, frame.bytes};
        if (is_wanted && sampler_.offer(devices::source_key(frame.origin, frame.format, frame.bytes))) {
            rows_.clear();
            chosen_ = frame;
            bytes_.assign(frame.bytes.begin(), frame.bytes.end());
            chosen_.bytes = bytes_;
            if (frame.reader != nullptr) {
                rows_.take(*frame.reader, numbered);
            }
        } else if (frame.reader != nullptr) {
            frame.reader->pass_over({&numbered, 1});
        }
    }

    void show_if_due() {
        const Instant time = now();
        if (done() || time < due()) {
            return;
        }
        sampler_.sent(time, bytes_.size());
        ++shown_;
        std::fputs(frame_text(chosen_, rows_, style_).c_str(), stdout);
        if (!flush_output()) {
            most_ = shown_;
        }
    }

    Instant due() const { return sampler_.due(); }
    bool done() const { return shown_ >= most_; }
    std::uint64_t shown() const { return shown_; }

private:
    FrameStyle style_;
    devices::Sampler sampler_;
    RowSample rows_;
    std::uint64_t most_;
    std::uint64_t shown_ = 0;
    TappedFrame chosen_;
    std::vector<std::byte> bytes_;
};

void follow(LiveFeed& feed, const Selection& selection, Viewer& viewer, node::Signals& signals, Instant end) {
    Waiter waiter;
    const Waiter::Watch stop =
        waiter.watch(signals.fd(), [&] { end = signals.take_stops() != 0 ? now() : end; });
    const Waiter::Watch data = waiter.watch(feed.fd());
    Instant hint_due = now() + patience;
    bool any = false;
    while (!viewer.done() && now() < end) {
        unsigned taken = 0;
        for (const TappedFrame* frame = nullptr;
             taken < burst && !viewer.done() && (frame = feed.next()) != nullptr; ++taken) {
            any = true;
            const bool is_wanted = selection.keeps(*frame);
            viewer.offer(*frame, is_wanted);
            if (is_wanted) {
                hint_due = never;
                viewer.show_if_due();
            }
        }
        viewer.show_if_due();
        if (now() >= hint_due) {
            hint_due = never;
            log_info("nothing to show yet: {}",
                     any ? "frames come, but none of that --source or --device" : feed.advice());
        }
        waiter.wait(taken == burst || viewer.done() ? now() : std::min({end, hint_due, viewer.due()}));
    }
}

Duration tap_duration(const Arguments& arguments) {
    return std::min<Duration>(flag_or(arguments, "--duration", "87600 h").as_duration(), 87600h);
}

/// Shows each wanted frame of a stream in a file, and warns of its damage. Returns false if it stops early.
bool show_stored(recording::FrameInput& input, Viewer& viewer, Instant end) {
    const std::unique_ptr<recording::RowReader> reader = open_row_reader(input.format);
    recording::InputCursor cursor(input, reader ? reader->decoder() : nullptr);
    TappedFrame frame{
        .format = input.format, .reader = reader.get(), .device = input.name, .path = input.path};
    if (const recording::RecordedStream* stream = input.recorded()) {
        frame.node = stream->info.node;
        frame.stream = fmt::format("{:016x}", stream->info.id);
    }
    Waiter waiter;
    for (auto frames = cursor.next(); !frames.empty(); frames = cursor.next()) {
        for (const recording::RecordedFrame& stored : frames) {
            frame.bytes = stored.bytes;
            frame.arrival = stored.arrival;
            frame.number = stored.number;
            frame.address = input.path.empty() ? IpAddress() : cursor.sender_of(stored);
            viewer.offer(frame, cursor.wants(stored));
            while (viewer.due() != never && now() < std::min(viewer.due(), end)) {
                waiter.wait(std::min(viewer.due(), end));
            }
            viewer.show_if_due();
            if (viewer.done() || now() >= end) {
                return false;
            }
        }
    }
    cursor.finish();
    for (const std::vector<std::string>& lines : {input.findings.warnings, input.findings.faults}) {
        for (const std::string& line : lines) {
            log_warning("{}", line);
        }
    }
    return true;
}

int tap_file(const std::string& path, const Arguments& arguments) {
    Viewer viewer(arguments, "max");
    Inputs inputs({path}, arguments, Inputs::Need::formats);
    if (inputs.recording() != nullptr && arguments.has("--udp-port")) {
        throw UsageError(fmt::format("--udp-port is for a capture, and {} is a recording", path));
    }
    const Instant end = now() + tap_duration(arguments);
    for (recording::FrameInput& input : inputs.streams()) {
        if (!show_stored(input, viewer, end)) {
            break;
        }
    }
    for (const std::string& fault :
         inputs.recording() ? inputs.recording()->faults() : std::vector<std::string>()) {
        log_warning("{}", fault);
    }
    log_info("frames shown: {}", count_text(viewer.shown()));
    return viewer.shown() != 0 ? 0 : 1;
}

int tap(const Arguments& arguments) {
    set_log_name("tap");
    const Value address = flag_or(arguments, "SOURCE", devices::usual_tap_address);
    if (::access(address.as_text().c_str(), F_OK) == 0) {
        return tap_file(address.as_text(), arguments);
    }
    if ((arguments.has("--udp-port") || arguments.has("--frames")) &&
        address.as_text().find("://") != std::string::npos) {
        throw UsageError("--udp-port and --frames are for a file; to listen on a port, give udp://HOST:PORT");
    }
    const bool from_board = address.as_text().starts_with("udp:");
    std::optional<format::Format> format;
    if (const std::optional<std::string> text = arguments.get("--format")) {
        format = format::Format::parse(format_description(*text));
    }
    const Selection selection(arguments);
    if (format || from_board) {
        selection.check(format.value_or(format::Format()));
    }
    if (from_board && arguments.has("--device")) {
        throw UsageError("--device is for a tap; a board's datagrams belong to no device");
    }
    Viewer viewer(arguments, "10 Hz");
    const Duration duration = tap_duration(arguments);

    node::Signals signals;
    const std::unique_ptr<LiveFeed> feed = open_live_feed(address, format);
    try {
        follow(*feed, selection, viewer, signals, now() + duration);
    } catch (const Error& error) {
        // The message may quote what the other end sent, which could hold terminal escapes.
        throw Error(monitoring::without_controls(error.what()));
    }
    log_info("frames shown: {}", count_text(viewer.shown()));
    for (const std::string& line : feed->totals()) {
        log_info("{}", line);
    }
    return viewer.shown() != 0 ? 0 : 1;
}

}  // namespace

Command tap_command() {
    return {
        .name = "tap",
        .summary = "Show frames and their rows from a node's tap, a UDP board or a file",
        .parameters = {{"SOURCE",
                        "tcp://HOST:PORT of a tap (tcp://127.0.0.1:5556), udp://HOST:PORT to listen on, or a "
                        "recording, a capture or a raw file"},
                       {"--format", "Decode with this: a preset, a YAML file or YAML", "FORMAT"},
                       {"--udp-port", "Take only a capture's datagrams to this port", "PORT"},
                       {"--frames", "Only a file's frames with these numbers, such as 1000..1999", "RANGE"},
                       {"--rows", "The most rows to show of each frame and table (5)", "N"},
                       {"--hex", "Dump each frame's first bytes, as for frames without a format"},
                       {"--bytes", "The most bytes in a dump (128)", "SIZE"},
                       {"--json", "Print one JSON object a line"},
                       {"--rate", "The most frames or bytes to show a second, or max (10 Hz; max for a file)",
                        "RATE"},
                       {"--count", "Stop after showing this many frames", "N"},
                       {"--duration", "Stop after this long", "TIME"},
                       repeated("--source", "Only this source's frames, such as fec=2; may be repeated",
                                "ID"),
                       repeated("--device", "Only this readout's frames; may be repeated", "NAME")},
        .run = tap,
        .footer =
            "Examples:\n"
            "  weir tap udp://0.0.0.0:6006\n"
            "  weir tap udp://0.0.0.0:6006 --format srs --source fec=2\n"
            "  weir tap beam.pcapng --format srs --udp-port 6006 --count 3\n"
            "  weir tap tcp://127.0.0.1:5556 --json --count 10"};
}

}  // namespace weir::cli
