#include <fmt/core.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>

#include "cli/flags.h"
#include "cli/remote/nodes.h"
#include "cli/remote/top_table.h"
#include "core/error.h"
#include "core/waiter.h"
#include "monitoring/table.h"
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
