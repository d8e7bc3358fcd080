#include "node/commands/run.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>

#include "core/error.h"
#include "core/log.h"
#include "monitoring/report.h"
#include "monitoring/summary.h"
#include "node/commands/config_flags.h"
#include "node/config/exposure.h"
#include "node/supervisor/supervisor.h"

namespace weir {
namespace {

/// Keeps one line of rates at the bottom of a terminal. Elsewhere it prints nothing.
class ProgressLine {
public:
    explicit ProgressLine(const Supervisor& supervisor) : supervisor_(supervisor) {}
    ProgressLine(const ProgressLine&) = delete;
    ProgressLine& operator=(const ProgressLine&) = delete;
    ~ProgressLine() {
        if (last_) {
            std::fputs("\r\x1b[K", stderr);
        }
    }

    void update() {
        winsize terminal{};
        if (now() < next_ || ::ioctl(STDERR_FILENO, TIOCGWINSZ, &terminal) != 0) {
            return;
        }
        next_ = now() + 500ms;
        NodeStatus status = supervisor_.status();
        const std::size_t width = terminal.ws_col > 1 ? terminal.ws_col - 1U : 79U;
        std::fputs(("\r" + progress_text(status, last_ ? *last_ : status, width) + "\x1b[K").c_str(), stderr);
        last_ = std::move(status);
    }

private:
    const Supervisor& supervisor_;
    Instant next_{};
    std::optional<NodeStatus> last_;
};

/// Each link takes several descriptors, and the usual soft limit is 1024.
void raise_descriptor_limit() {
    rlimit limit{};
    if (::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        ::setrlimit(RLIMIT_NOFILE, &limit);
    }
}

std::optional<std::uint64_t> wanted_run(const Arguments& arguments) {
    if (!arguments.has("--run")) {
        return std::nullopt;
    }
    Value number(*arguments.get("--run"));
    number.set_place({std::make_shared<const std::string>("--run")});
    if (number.as_count() > UINT32_MAX) {
        number.fail("a run number is at most 4294967295");
    }
    return number.as_count();
}

/// A mistake in the path shows now, and not after hours of data taking.
void check_writable(const std::string& path) {
    const bool existed = ::access(path.c_str(), F_OK) == 0;
    const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0666));
    if (!file && errno != ENXIO) {
        throw UsageError(fmt::format("--report: cannot write {}: {}", path, errno_text()));
    }
    if (!existed) {
        ::unlink(path.c_str());
    }
}

bool write_report(const std::string& path, const std::string& text) {
    std::FILE* file = std::fopen(path.c_str(), "we");
    const bool written = file != nullptr && std::fwrite(text.data(), 1, text.size(), file) == text.size();
    if (file == nullptr || std::fclose(file) != 0 || !written) {
        log_warning("cannot write the report {}: {}", path, errno_text());
        return false;
    }
    return true;
}

/// Returns whether `path` and one of the run's directories took it.
bool report(const NodeStatus& status, const std::optional<std::string>& path, const Summariser& summarise) {
    const std::string json = to_json(make_report(status), 2) + "\n";
    bool written = status.directories.empty();
    for (const std::string& directory : status.directories) {
        const std::string copy = directory + "/report.json";
        if (write_report(copy, json)) {
            written = true;
        } else {
            ::unlink(copy.c_str());
        }
    }
    if (path && path != "-") {
        written &= write_report(*path, json);
    }
    std::fputs((path == "-" ? json : summarise(status)).c_str(), stdout);
    std::fflush(stdout);
    return written;
}

void wait_for_stop(Signals& signals) {
    Waiter waiter;
    const Waiter::Watch watch = waiter.watch(signals.fd());
    while (signals.take_stops() == 0) {
        waiter.wait(never);
    }
}

}  // namespace

int run_node(const NodeConfig& config, const Arguments& arguments, const Summariser& summarise) {
    const std::optional<std::uint64_t> wanted = wanted_run(arguments);
    const std::optional<std::string> report_path = arguments.get("--report");
    if (report_path && report_path != "-") {
        check_writable(*report_path);
    }
    set_log_name(config.name);
    for (const std::string& line : exposure_warnings(config)) {
        log_line(LogLevel::warning, line);
    }
    raise_descriptor_limit();

    Signals signals;
    Supervisor supervisor(config, signals);
    std::optional<HttpServer> server;
    if (config.monitoring) {
        server.emplace(*config.monitoring, [&supervisor] { return supervisor.status(); });
        log_info("serving {}", server->url());
    }
    {
        ProgressLine progress(supervisor);
        supervisor.run(claim_run(config, wanted), [&progress] { progress.update(); });
    }

    const NodeStatus status = supervisor.status();
    const bool reported = report(status, report_path, summarise);
    if (arguments.has("--hold")) {
        log_info("the run has ended; holding until SIGINT or SIGTERM");
        wait_for_stop(signals);
    }
    if (supervisor.refused()) {
        return 2;
    }
    return reported && failures(status).empty() ? 0 : 1;
}

Command run_command() {
    std::vector<Parameter> parameters = config_parameters();
    parameters.push_back(
        {"--report", "Write the JSON report there too; - prints it in place of the summary", "FILE"});
    parameters.push_back(
        {"--run", "The run's number; by default the one after the last in the recorders' directories", "N"});
    parameters.push_back({"--hold", "Keep serving the metrics after the run, until SIGINT or SIGTERM"});
    return {.name = "run",
            .summary = "Run a node until its boards end or it is stopped, then print the report",
            .parameters = std::move(parameters),
            .run = [](const Arguments& given) { return run_node(load_config(given), given, summary_text); },
            .footer =
                "Ctrl-C drains the node and closes its files. A second one stops it at once.\n\n"
                "Examples:\n"
                "  weir run lab1.yaml --duration '10 min'\n"
                "  weir run lab1.yaml --replay data/run-000012 --output /tmp/again"};
}

}  // namespace weir
