#include <algorithm>
#include <cstdio>

#include "cli/flags.h"
#include "cli/tap/frame_text.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/options.h"
#include "core/options/units.h"
#include "core/text.h"
#include "core/waiter.h"
#include "devices/sinks/tap/sample.h"
#include "node/supervisor/signals.h"

namespace weir::cli {
namespace {

/// After this long with nothing to show, the user gets a hint.
constexpr Duration patience = 3s;
/// Frames between two looks at the signals.
constexpr unsigned burst = 256;

Value flag_or(const Arguments& arguments, std::string_view flag, std::string_view fallback) {
    return flag_value(flag, arguments.get(flag).value_or(std::string(fallback)));
}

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
          most_(arguments.has("--count") ? flag_or(arguments, "--count", "").as_count() : UINT64_MAX) {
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
        if (std::fputs(frame_text(chosen_, style_).c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
            most_ = shown_;
            // A reader such as `head` has seen enough.
            if (errno == EPIPE) {
                std::clearerr(stdout);
            }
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
        // It may quote what the other end sent.
        throw Error(without_controls(error.what()));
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
                       {.names = "--source",
                        .help = "Only this source's frames, such as fec=2; may be repeated",
                        .value = "ID",
                        .repeats = true},
                       {.names = "--device",
                        .help = "Only this readout's frames; may be repeated",
                        .value = "NAME",
                        .repeats = true}},
        .run = tap,
        .footer =
            "Examples:\n"
            "  weir tap udp://0.0.0.0:6006\n"
            "  weir tap udp://0.0.0.0:6006 --format srs --source fec=2\n"
            "  weir tap tcp://127.0.0.1:5556 --json --count 10"};
}

}  // namespace weir::cli
