#include "cli/run.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>

#include "cli/flags.h"
#include "core/error.h"
#include "core/log.h"
#include "monitoring/assessment.h"
#include "monitoring/report.h"
#include "monitoring/summary.h"
#include "node/control/node_service.h"

namespace weir::cli {
namespace {

/// Keeps one line of rates at the bottom of a terminal. Elsewhere it prints nothing.
class ProgressLine {
public:
    explicit ProgressLine(const node::RunControl& runs) : runs_(runs) {}
    ProgressLine(const ProgressLine&) = delete;
    ProgressLine& operator=(const ProgressLine&) = delete;
    ~ProgressLine() { clear(); }

    void clear() {
        if (std::exchange(last_, {})) {
            std::fputs("\r\x1b[K", stderr);
        }
    }

    void update() {
        winsize terminal{};
        if (!runs_.has_run() || now() < next_ || ::ioctl(STDERR_FILENO, TIOCGWINSZ, &terminal) != 0) {
            return;
        }
        next_ = now() + 500ms;
        monitoring::NodeStatus status = runs_.status();
        const std::size_t width = terminal.ws_col > 1 ? terminal.ws_col - 1U : 79U;
        std::fputs(
            ("\r" + monitoring::progress_text(status, last_ ? *last_ : status, width) + "\x1b[K").c_str(),
            stderr);
        last_ = std::move(status);
    }

private:
    const node::RunControl& runs_;
    Instant next_{};
    std::optional<monitoring::NodeStatus> last_;
};

/// Each link takes several descriptors, and the usual soft limit is 1024.
void raise_descriptor_limit() {
    rlimit limit{};
    if (::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        ::setrlimit(RLIMIT_NOFILE, &limit);
    }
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
bool report(const monitoring::NodeStatus& status, const std::optional<std::string>& path,
            const Summariser& summarise) {
    const std::string json = to_json(monitoring::make_report(status), 2) + "\n";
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

}  // namespace

int run_node(const node::NodeConfig& config, const Arguments& arguments, const Summariser& summarise) {
    const std::optional<std::uint64_t> wanted = node::read_run_number(arguments.get("--run"));
    const bool idle = arguments.has("--idle");
    if (idle && (wanted || arguments.has("--hold"))) {
        throw UsageError(wanted ? "with --idle, give --run to `weir ctl start`"
                                : "--idle stays up anyway: leave --hold out");
    }
    const std::optional<std::string> report_path = arguments.get("--report");
    if (report_path && report_path != "-") {
        check_writable(*report_path);
    }
    set_log_name(config.name);
    raise_descriptor_limit();

    std::optional<ProgressLine> progress;
    bool well = true;
    node::RunControl::Settings settings{.on_end = [&](const monitoring::NodeStatus& status) {
        progress->clear();
        well = report(status, report_path, summarise) && monitoring::failures(status).empty();
    }};
    if (idle) {
        settings.reload = [&arguments](ByteCount held) { return load_config(arguments, held); };
    }
    node::NodeService node(config, settings);
    progress.emplace(node.runs());
    if (idle) {
        log_info("waiting for `weir ctl start`");
        node.serve(true, [&] {
            progress->update();
            // An earlier run's failure has been told to whoever ended it.
            well = well || !node.runs().is_closing();
        });
        return well ? 0 : 1;
    }
    node.runs().start(wanted);
    node.serve(false, [&progress] { progress->update(); });
    if (arguments.has("--hold")) {
        log_info("the run has ended; holding until SIGINT or SIGTERM");
        node.serve(true, [] {});
    }
    return node.runs().refused() ? 2 : well ? 0 : 1;
}

Command run_command() {
    std::vector<Parameter> parameters = config_parameters();
    parameters.push_back(
        {"--report", "Write the JSON report there too; - prints it in place of the summary", "FILE"});
    parameters.push_back(
        {"--run", "The run's number; by default the one after the last in the recorders' directories", "N"});
    parameters.push_back({"--hold", "Keep serving the metrics after the run, until SIGINT or SIGTERM"});
    parameters.push_back({"--idle", "Wait for `weir ctl start`, and stay up between runs"});
    parameters.push_back({"--comment", "Text to store with the run", "TEXT"});
    parameters.push_back(
        {.names = "--tag", .help = "A label to store; may be repeated", .value = "TAG", .repeats = true});
    return {.name = "run",
            .summary = "Run a node until its boards end or it is stopped, then print the report",
            .parameters = std::move(parameters),
            .run =
                [](const Arguments& given) {
                    return run_node(load_config(given), given, monitoring::summary_text);
                },
            .footer =
                "Ctrl-C drains the node and closes its files. A second one stops it at once.\n\n"
                "Examples:\n"
                "  weir run lab1.yaml --duration '10 min'\n"
                "  weir run lab1.yaml --idle\n"
                "  weir run lab1.yaml --replay data/run-000012 --output /tmp/again"};
}

}  // namespace weir::cli
