#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace weir::node {

/// How a process ended.
struct Exit {
    /// 0 if it exited by itself.
    int signal = 0;
    int status = 0;

    bool clean() const { return signal == 0 && status == 0; }
    /// "exited with status 3", "was killed by SIGSEGV"
    std::string text() const;
};

/// A child process. If it is still there when the object goes, it is killed and waited for.
class Process {
public:
    struct Settings {
        /// Looked up in PATH unless it has a slash.
        std::string program;
        std::vector<std::string> arguments;
        /// Its working directory, if not ours.
        std::string directory;
        /// A descriptor that it gets as passed_fd.
        int pass = -1;
        /// Out of reach of the terminal's Ctrl-C. kill() then ends its children too.
        bool own_group = false;
        /// The stop signals stay blocked in it, and so is SIGQUIT. Otherwise it starts with none blocked.
        bool shielded = false;
    };
    static constexpr int passed_fd = 3;

    /// It reads nothing from our standard input, and its standard output is our standard error. Throws Error.
    explicit Process(const Settings& settings);
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process();

    pid_t pid() const { return pid_; }
    void kill() const;
    /// How it ended, if it has.
    std::optional<Exit> poll();
    /// Whether a signal or a debugger has stopped it.
    bool is_stopped() const;
    /// Whether a signal has stopped it. A tracer, which stops it at each system call, does not count.
    bool is_suspended() const;

private:
    pid_t pid_ = 0;
    bool own_group_;
    std::optional<Exit> exit_;
};

}  // namespace weir::node
