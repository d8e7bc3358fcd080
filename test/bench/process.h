#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/fd.h"

namespace weir::bench {

/// A forked process. It gets SIGTERM when this object or this process goes.
class Process {
public:
    /// Runs `body` there. What it returns or throws is the process's output.
    Process(std::string name, const std::function<std::string()>& body);
    Process(const Process&) = delete;
    ~Process();

    /// Reads until the output holds `text` that many times. Throws Error, with the output, if the process
    /// ends first.
    void wait_for(std::string_view text, std::size_t times = 1);

    /// Waits for the end and returns the output. Throws Error, with the output, if the process failed.
    std::string finish();

    int pid() const { return pid_; }

    /// Sends SIGTERM.
    void terminate() const;

    /// Whether output_fd() is readable now.
    bool has_output() const;

    /// Readable once the process has said something, or has ended.
    int output_fd() const { return output_.get(); }

    /// Waits for more output and keeps it. Returns false at its end.
    bool read_more();

private:
    std::string name_;
    int pid_ = 0;
    Fd output_;
    std::string said_;
};

/// Turns this process into a program from PATH. Throws Error.
[[noreturn]] void become(std::vector<std::string> words);

/// The CPUs that this process may run on.
std::vector<unsigned> allowed_cpus();

/// Holds for the threads that it starts later, too.
void pin_to_cpu(unsigned cpu);

}  // namespace weir::bench
