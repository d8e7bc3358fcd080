#include "cli/remote/top.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <optional>

#include "cli/flags.h"
#include "cli/remote/nodes.h"
#include "core/error.h"
#include "core/losses.h"
#include "core/options/units.h"
#include "core/waiter.h"
#include "monitoring/summary.h"
#include "node/supervisor/signals.h"

namespace weir::cli {
namespace {

/// Takes the terminal over, and gives it back as it was.
class Screen {
public:
    Screen() : has_keys_(::tcgetattr(STDIN_FILENO, &before_) == 0) {
        if (has_keys_) {
            termios raw = before_;
            raw.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
            // Ctrl-Z would leave the shell on this screen.
            raw.c_cc[VSUSP] = _POSIX_VDISABLE;
            ::tcsetattr(STDIN_FILENO, TCSANOW, &raw);
        }
        std::fputs("\x1b[?1049h\x1b[?25l", stdout);
    }
    Screen(const Screen&) = delete;
    Screen& operator=(const Screen&) = delete;
    ~Screen() {
        std::fputs("\x1b[?25h\x1b[?1049l", stdout);
        std::fflush(stdout);
        if (has_keys_) {
            ::tcsetattr(STDIN_FILENO, TCSANOW, &before_);
        }
    }

    bool has_keys() const { return has_keys_; }

    static void show(std::span<const TopLine> lines) {
        winsize size{};
        if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0 || size.ws_col == 0) {
            size = {.ws_row = 24, .ws_col = 80};
        }
        const std::size_t shown = std::min<std::size_t>(lines.size(), size.ws_row - 1U);
        std::string text = "\x1b[H";
        for (const TopLine& line : lines.first(shown)) {
            constexpr std::array styles = {"", "\x1b[1m", "\x1b[1;31m"};
            text += fmt::format("\x1b[K{}{}\x1b[m\n", styles.at(static_cast<std::size_t>(line.tone)),
                                monitoring::cut_to(line.text, size.ws_col));
        }
        const std::string more =
            shown == lines.size() ? "" : fmt::format("{} more lines; ", lines.size() - shown);
        fmt::print("{}\x1b[J{}", text, monitoring::cut_to(more + "q quits", size.ws_col - 1U));
        std::fflush(stdout);
    }

private:
    termios before_{};
    bool has_keys_;
};

using Tone = TopLine::Tone;

constexpr std::size_t events_shown = 4;

/// Three digits and a prefix: "12.3k".
std::string short_number(double value) {
    std::string_view prefixes = " kMGTP";
    for (; value >= 999.5 && prefixes.size() > 1; value /= 1000) {
        prefixes.remove_prefix(1);
    }
    return fmt::format("{:.3g}{}", value, prefixes[0] == ' ' ? "" : prefixes.substr(0, 1));
}

std::string percent(double share) {
    return fmt::format("{:.0f}%", 100 * share);
}

std::string heading_of(const Value& report) {
    const std::string state = report["state"].as_text();
    if (report["started"].is_null()) {
        return fmt::format("{}  {}", report["node"].as_text(), state);
    }
    const std::chrono::seconds elapsed(static_cast<std::int64_t>(report["elapsed_seconds"].as_number()));
    return fmt::format("{}  {}  {} {}  {}  {}  {}{}", report["node"].as_text(), state,
                       state == "idle" ? "last run" : "run", report["run"].as_text(), duration_text(elapsed),
                       report["balanced"].as_flag() ? "balanced" : "NOT BALANCED", quality_text(report),
                       report["comment"].is_null() ? "" : "  " + report["comment"].as_text());
}

/// A node that still runs an older release reports neither quality nor losses.
Assessment assessment_of(const Value& report) {
    return report.has("quality") ? read_assessment(report) : Assessment();
}

/// Sums the losses of a device. Losses counted in bytes would dwarf the rest, so only the notes show them.
double lost_at(const std::vector<Loss>& losses, const std::string& device) {
    double lost = 0;
    for (const Loss& loss : losses) {
        const LossKind* const kind = find_loss_kind(loss.kind, loss.effect);
        if (loss.device == device && loss.effect != LossEffect::chosen &&
            (kind == nullptr || kind->unit != "bytes")) {
            lost += static_cast<double>(loss.count);
        }
    }
    return lost;
}

monitoring::TableRow row_of(const Value& report, const std::string& name, const Value& device, double lost) {
    std::optional<std::uint64_t> queue;
    for (const Value& link : report["links"].items()) {
        if (link["to"].as_text() == name) {
            queue = queue.value_or(0) + link["queue_depth"].as_count();
        }
    }
    const Value& pool = device["pool"];
    const bool has_pool = !pool.is_null() && !device["pid"].is_null();
    return {monitoring::cut_to(name, 24),
            device["bottleneck"].as_flag() ? "BOTTLENECK" : device["state"].as_text(),
            short_number(device["frames_per_second"].as_number()),
            short_number(device["bytes_per_second"].as_number()),
            queue ? std::to_string(*queue) : "-",
            has_pool ? percent(1 - pool["free_slots"].as_number() / pool["slots"].as_number()) : "-",
            short_number(lost),
            device["restarts"].as_text(),
            percent(device["cpu_share"].as_number())};
}

/// A node's report as `weir top` shows it. No line holds a control character.
std::vector<TopLine> top_lines(const Value& report) {
    const std::vector<Value::Entry>& devices = report["devices"].entries();
    std::vector<monitoring::TableRow> rows = {
        {"device", "state", "frames/s", "bytes/s", "queue", "pool", "lost", "restarts", "CPU"}};
    std::vector<TopLine> notes;
    const std::vector<Loss> losses = assessment_of(report).losses;
    for (const auto& [name, place, device] : devices) {
        rows.push_back(row_of(report, name, device, lost_at(losses, name)));
        if (device["bottleneck"].as_flag()) {
            notes.push_back({name + " is the bottleneck: frames wait for it", Tone::warning});
        }
        if (!device["trouble"].is_null()) {
            notes.push_back({name + ": " + device["trouble"].as_text(), Tone::warning});
        }
    }
    std::ranges::move(run_notes(report), std::back_inserter(notes));
    for (const Value::Entry& board : report["between_runs"].entries()) {
        notes.push_back({fmt::format("{}: {} frames between runs", board.key,
                                     count_text(board.value["frames"].as_count()))});
    }
    const std::span<const Value> events = report["events"].items();
    for (const Value& event : events.last(std::min(events.size(), events_shown))) {
        notes.push_back({fmt::format("{} UTC  {}{}", event["time"].as_text().substr(11, 8),
                                     event["device"].is_null() ? "" : event["device"].as_text() + ": ",
                                     event["text"].as_text())});
    }

    std::vector<TopLine> lines = {{monitoring::printable(heading_of(report)), Tone::heading}};
    const std::string table = monitoring::table_text(rows);
    for (std::size_t row = 0, start = 0; row < rows.size(); ++row) {
        const std::size_t end = table.find('\n', start);
        const bool marked = row != 0 && devices[row - 1].value["bottleneck"].as_flag();
        lines.push_back({table.substr(start, end - start), marked ? Tone::warning : Tone::plain});
        start = end + 1;
    }
    for (const TopLine& note : notes) {
        lines.push_back({monitoring::printable(note.text), note.tone});
    }
    return lines;
}

std::vector<TopLine> lines_of(std::span<const StatusPoller::Node> nodes) {
    std::vector<TopLine> lines;
    for (const auto& [address, report, error] : nodes) {
        if (report.is_null()) {
            lines.push_back({monitoring::printable(address.label + ": " + (error.empty() ? "asking" : error)),
                             TopLine::Tone::warning});
        } else {
            std::ranges::move(top_lines(report), std::back_inserter(lines));
        }
        lines.emplace_back();
    }
    return lines;
}

int top(const Arguments& arguments) {
    StatusPoller poller(find_nodes(arguments));
    const Duration interval =
        std::max<Duration>(flag_or(arguments, "--interval", "1 s").as_duration(), 100ms);
    if (arguments.has("--once") || ::isatty(STDOUT_FILENO) == 0) {
        const std::span<const StatusPoller::Node> nodes = poller.poll(true);
        for (const TopLine& line : lines_of(nodes)) {
            fmt::print("{}\n", line.text);
        }
        return std::ranges::all_of(nodes, [](const auto& node) { return node.error.empty(); }) ? 0 : 1;
    }
    node::Signals signals;
    Waiter waiter;
    const Screen screen;
    bool done = false;
    const Waiter::Watch stops = waiter.watch(signals.fd(), [&] { done = done || signals.take_stops() != 0; });
    const auto read_key = [&done] {
        char key = 0;
        done = done || ::read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q';
    };
    const Waiter::Watch keys = screen.has_keys() ? waiter.watch(STDIN_FILENO, read_key) : Waiter::Watch();
    while (!done) {
        Screen::show(lines_of(poller.poll(false)));
        waiter.wait(now() + interval);
    }
    return 0;
}

}  // namespace

std::string_view quality_text(const Value& report) {
    return report.has("quality") ? to_text(read_assessment(report).quality) : "unknown";
}

std::vector<TopLine> run_notes(const Value& report) {
    std::vector<TopLine> notes;
    for (const Loss& loss : assessment_of(report).losses) {
        notes.push_back({describe(loss), loss.effect == LossEffect::chosen ? Tone::plain : Tone::warning});
    }
    for (const auto& [name, place, device] : report["devices"].entries()) {
        if (device.has("silent_seconds")) {
            const std::chrono::seconds silence(
                static_cast<std::int64_t>(device["silent_seconds"].as_number()));
            notes.push_back(
                {fmt::format("{}: the board has been silent for {}", name, duration_text(silence)),
                 Tone::warning});
        }
        if (device.has("senders_ended") && report["state"].as_text() == "paused") {
            notes.push_back({name + ": frames from other nodes still come in, until those are paused too",
                             Tone::warning});
        }
    }
    for (const Value& failure : report["failures"].items()) {
        notes.push_back({"failed: " + failure.as_text(), Tone::warning});
    }
    return notes;
}

Command top_command() {
    std::vector<Parameter> parameters = node_parameters();
    parameters.push_back({"--interval", "The time between looks (1 s)", "TIME"});
    parameters.push_back({"--once", "Print the table once, as it does without a terminal"});
    return {.name = "top",
            .summary = "Show a live table of running nodes, with the bottleneck marked",
            .parameters = std::move(parameters),
            .run = top,
            .footer = "Examples:\n  weir top\n  weir top --node http://store1:9410"};
}

}  // namespace weir::cli
