#include <fmt/core.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <memory>
#include <optional>

#include "cli/flags.h"
#include "core/checksums.h"
#include "core/endpoint.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/make_value.h"
#include "core/options/options.h"
#include "core/options/units.h"
#include "core/text.h"
#include "core/waiter.h"
#include "devices/sinks/tap/sample.h"
#include "drivers/drivers.h"
#include "drivers/udp/datagram_reader.h"
#include "drivers/udp/udp_socket.h"
#include "format/format.h"
#include "format/framer.h"
#include "format/layout.h"
#include "format/presets.h"
#include "monitoring/summary.h"
#include "node/supervisor/signals.h"

namespace weir::cli {
namespace {

/// A frame for `weir tap` to show.
struct LiveFrame {
    ByteView bytes;
    WallTime arrival = 0;
    /// Its format is `raw` if it has none, and for a malformed datagram.
    format::Format format;
    /// A datagram that is no frames of the user's format.
    bool malformed = false;
    /// Tells apart the readouts or the senders that frames come from.
    std::uint64_t origin = 0;
    std::uint64_t number = 0;
    /// From a tap.
    std::string node;
    std::string device;
    std::string stream;
    /// From a socket.
    std::optional<SocketAddress> sender;
};

/// Where `weir tap` gets frames. No call waits.
class LiveFeed {
public:
    virtual ~LiveFeed() = default;

    /// The next frame, valid until the next call, or nullptr if none is there.
    virtual const LiveFrame* next() = 0;
    /// Becomes readable when there may be more, once next() has found none.
    virtual int fd() const = 0;
    /// What to check when nothing comes.
    virtual std::string_view advice() const = 0;
    /// Lines for the end, on all that came.
    virtual std::vector<std::string> totals() const = 0;
};

constexpr std::string_view udp_scheme = "udp://";

/// Tries each preset on the first datagrams.
class PresetGuess {
public:
    PresetGuess() {
        for (const std::string_view name : format::preset_names()) {
            // Without a rule for the length it would fit anything, and a stream's header is for files.
            const Value keys = format::preset_description(name);
            if (name != "raw" && keys.has("length") && !keys.has("stream_header") &&
                !(keys["length"].is_scalar() && keys["length"].as_text() == "layout")) {
                candidates_.push_back(
                    {name, format::Framer(format::Format::parse(name), drivers::DatagramReader::largest)});
            }
        }
    }

    void add(ByteView datagram) {
        if (tried_ < most_tried) {
            ++tried_;
            for (Candidate& candidate : candidates_) {
                candidate.fits += candidate.framer.split(datagram, found_) && !found_.empty() ? 1 : 0;
            }
        }
    }

    std::string text() const {
        std::string flags;
        for (const Candidate& candidate : candidates_) {
            // Boards mix other messages in with their data.
            if (2 * candidate.fits > tried_) {
                flags += fmt::format("{}--format {}", flags.empty() ? "" : " or ", candidate.name);
            }
        }
        return flags.empty()
                   ? "no preset fits these datagrams; docs/reference/formats.md shows how to describe them"
                   : "a preset's framing fits these datagrams: try " + flags;
    }

private:
    static constexpr std::size_t most_tried = 1000;

    struct Candidate {
        std::string_view name;
        format::Framer framer;
        std::size_t fits = 0;
    };

    std::vector<Candidate> candidates_;
    std::vector<format::FrameSpan> found_;
    std::size_t tried_ = 0;
};

Value udp_options(const Value& address) {
    Value listen = placed(address.as_text().substr(udp_scheme.size()), address.place());
    Value given;
    given.set("listen", listen);
    drivers::UdpSocket::check(given);
    return apply_schema(drivers::udp_driver().schema, given, "weir tap", "");
}

class UdpFeed final : public LiveFeed {
public:
    UdpFeed(const Value& address, const std::optional<format::Format>& format)
        : socket_(udp_options(address)),
          format_(format.value_or(raw_)),
          datagram_(drivers::DatagramReader::largest) {
        if (format) {
            framer_.emplace(*format, drivers::DatagramReader::largest);
        }
    }

    const LiveFrame* next() override {
        while (given_ == found_.size()) {
            if (!receive()) {
                return nullptr;
            }
        }
        const format::FrameSpan span = found_[given_++];
        frame_.bytes = ByteView(datagram_).subspan(span.offset, span.length);
        frame_.number = numbered_++;
        return &frame_;
    }

    int fd() const override { return socket_.fd(); }

    std::string_view advice() const override {
        return "check the address and port that the board sends to, the firewall, and the interface's MTU";
    }

    std::vector<std::string> totals() const override {
        std::string line = fmt::format("datagrams: {}, {}", count_text(datagrams_), size_text(bytes_));
        if (datagrams_ != 0) {
            line += shortest_ == longest_ ? fmt::format(", each of {} bytes", longest_)
                                          : fmt::format(", of {} to {} bytes", shortest_, longest_);
        }
        if (framer_) {
            line += fmt::format("; malformed: {}", count_text(malformed_));
        }
        line += fmt::format("; dropped by the kernel: {}", count_text(socket_.drops()));
        if (datagrams_ == 0 || (framer_ && 2 * malformed_ <= datagrams_)) {
            return {line};
        }
        return {line, guess_.text()};
    }

private:
    bool receive() {
        SocketAddress& sender = frame_.sender.emplace();
        sender.size = sizeof sender.storage;
        const ssize_t got = ::recvfrom(fd(), datagram_.data(), datagram_.size(), 0,
                                       reinterpret_cast<sockaddr*>(&sender.storage), &sender.size);
        if (got < 0) {
            if (errno != EAGAIN && errno != EINTR) {
                throw_errno("cannot receive a datagram");
            }
            return false;
        }
        const ByteView datagram = ByteView(datagram_).first(static_cast<std::size_t>(got));
        ++datagrams_;
        bytes_ += datagram.size();
        shortest_ = std::min(shortest_, datagram.size());
        longest_ = std::max(longest_, datagram.size());
        guess_.add(datagram);

        frame_.arrival = wall_time();
        frame_.origin = crc32c(bytes_of(sender.storage).first(sender.size));
        frame_.malformed = framer_ && !framer_->split(datagram, found_);
        frame_.format = frame_.malformed ? raw_ : format_;
        malformed_ += frame_.malformed ? 1 : 0;
        if (!framer_ || frame_.malformed) {
            found_.assign(1, {0, static_cast<std::uint32_t>(got)});
        }
        given_ = 0;
        return true;
    }

    drivers::UdpSocket socket_;
    format::Format raw_;
    format::Format format_;
    std::optional<format::Framer> framer_;
    PresetGuess guess_;
    std::vector<std::byte> datagram_;
    std::vector<format::FrameSpan> found_;
    std::size_t given_ = 0;
    LiveFrame frame_;

    std::uint64_t numbered_ = 0;
    std::uint64_t datagrams_ = 0;
    std::uint64_t malformed_ = 0;
    ByteCount bytes_ = 0;
    std::size_t shortest_ = SIZE_MAX;
    std::size_t longest_ = 0;
};

class TapFeed final : public LiveFeed {
public:
    TapFeed(const Value& address, const std::optional<format::Format>& format)
        : socket_(devices::TapSocket::subscriber(devices::parse_tap_address(address))),
          own_format_(format.has_value()) {
        frame_.format = format.value_or(format::Format());
    }

    const LiveFrame* next() override {
        if (!socket_.receive(message_)) {
            return nullptr;
        }
        try {
            decode(parse_json(message_.json));
        } catch (const Error& error) {
            throw Error(fmt::format("what tcp://{} publishes is not a tap's message: {}",
                                    socket_.endpoint().text(), error.what()));
        }
        ++frames_;
        bytes_ += frame_.bytes.size();
        return &frame_;
    }

    int fd() const override { return socket_.fd(); }

    std::string_view advice() const override {
        return "check that a node is running, with a `tap` device at this address, and that its board sends";
    }

    std::vector<std::string> totals() const override {
        return {fmt::format("frames from the tap: {}, {}", count_text(frames_), size_text(bytes_))};
    }

private:
    void decode(const Value& about) {
        frame_.bytes = message_.frame;
        frame_.arrival = about["arrival"].as_count();
        frame_.number = about["number"].as_count();
        frame_.node = about["node"].as_text();
        frame_.device = about["device"].as_text();
        frame_.stream = about["stream"].as_text();
        const std::uint64_t origin = crc32c(text_bytes(frame_.stream));
        if (!own_format_ && (frames_ == 0 || origin != frame_.origin)) {
            frame_.format = format::Format::parse(about["format"]);
        }
        frame_.origin = origin;
    }

    devices::TapSocket socket_;
    bool own_format_;
    devices::TapMessage message_;
    LiveFrame frame_;
    std::uint64_t frames_ = 0;
    ByteCount bytes_ = 0;
};

/// `address` is udp://host:port, to listen there, or a tap's. `format` takes the place of a tap's own. Throws
/// Error.
std::unique_ptr<LiveFeed> open_live_feed(const Value& address, const std::optional<format::Format>& format) {
    const std::string text = address.as_text();
    if (text.starts_with(udp_scheme)) {
        return std::make_unique<UdpFeed>(address, format);
    }
    if (!text.starts_with("tcp://")) {
        address.fail(
            fmt::format("expected udp://HOST:PORT for a board or tcp://HOST:PORT for a tap, but found {}",
                        address.describe()));
    }
    return std::make_unique<TapFeed>(address, format);
}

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
Value counters_of(const LiveFrame& frame) {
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

Value frame_json(const LiveFrame& frame) {
    Value json;
    if (frame.sender) {
        json.set("sender", sender_text(*frame.sender));
        json.set("malformed", frame.malformed);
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

/// Whole lines, with nothing in them that a terminal would obey.
std::string frame_text(const LiveFrame& frame, const FrameStyle& style) {
    const Value fields = devices::decode_fields(frame.format, frame.bytes);
    const Value counters = counters_of(frame);
    const bool dump = style.hex || (fields.entries().empty() && counters.entries().empty());
    const ByteView shown = frame.bytes.first(std::min<ByteCount>(frame.bytes.size(), dump ? style.bytes : 0));
    if (style.json) {
        Value json = frame_json(frame);
        if (dump) {
            json.set("hex", hex_of(shown, ""));
        }
        return monitoring::without_controls(to_json(json)) + "\n";
    }
    std::string line = fmt::format("{}  {}  #{}  {} bytes{}", clock_text(frame.arrival),
                                   frame.sender ? sender_text(*frame.sender) : frame.device, frame.number,
                                   frame.bytes.size(), frame.malformed ? "  malformed" : "");
    for (const Value* values : {&fields, &counters}) {
        for (const Value::Entry& entry : values->entries()) {
            line += fmt::format("  {}={}", entry.key, entry.value.as_text());
        }
    }
    return monitoring::without_controls(line) + "\n" + hex_dump(shown);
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

    bool keeps(const LiveFrame& frame) const {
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
    explicit Viewer(const Arguments& arguments)
        : style_{arguments.has("--json"), arguments.has("--hex"),
                 flag_or(arguments, "--bytes", "128").as_size()},
          sampler_(flag_or(arguments, "--rate", "10 Hz")),
          most_(arguments.has("--count") ? flag_or(arguments, "--count").as_count() : UINT64_MAX) {
        if (most_ == 0) {
            throw UsageError("--count: it must be 1 or more");
        }
    }

    void offer(const LiveFrame& frame) {
        if (sampler_.offer(devices::source_key(frame.origin, frame.format, frame.bytes))) {
            chosen_ = frame;
            bytes_.assign(frame.bytes.begin(), frame.bytes.end());
            chosen_.bytes = bytes_;
        }
    }

    void show_if_due() {
        const Instant time = now();
        if (done() || time < due()) {
            return;
        }
        sampler_.sent(time, bytes_.size());
        ++shown_;
        std::fputs(frame_text(chosen_, style_).c_str(), stdout);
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
    std::uint64_t most_;
    std::uint64_t shown_ = 0;
    LiveFrame chosen_;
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
        for (const LiveFrame* frame = nullptr;
             taken < burst && !viewer.done() && (frame = feed.next()) != nullptr; ++taken) {
            any = true;
            if (selection.keeps(*frame)) {
                hint_due = never;
                viewer.offer(*frame);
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

int tap(const Arguments& arguments) {
    set_log_name("tap");
    const Value address = flag_or(arguments, "ADDRESS", devices::usual_tap_address);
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
    Viewer viewer(arguments);
    const Duration duration =
        std::min<Duration>(flag_or(arguments, "--duration", "87600 h").as_duration(), 87600h);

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
        .summary = "Show live frames from a node's tap, or straight from a UDP board",
        .parameters = {{"ADDRESS",
                        "tcp://HOST:PORT of a tap (tcp://127.0.0.1:5556), or udp://HOST:PORT to listen on"},
                       {"--format", "Decode with this: a preset, a YAML file or YAML", "FORMAT"},
                       {"--hex", "Dump each frame's first bytes, as for frames without a format"},
                       {"--bytes", "The most bytes in a dump (128)", "SIZE"},
                       {"--json", "Print one JSON object a line"},
                       {"--rate", "The most frames or bytes to show a second, or max (10 Hz)", "RATE"},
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
            "  weir tap tcp://127.0.0.1:5556 --json --count 10"};
}

}  // namespace weir::cli
