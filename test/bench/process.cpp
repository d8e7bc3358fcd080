#include "process.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "core/error.h"

namespace weir::bench {
namespace {

[[noreturn]] void live(const std::function<std::string()>& body, const Fd& output) {
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    ::dup2(output.get(), STDOUT_FILENO);
    int status = EXIT_SUCCESS;
    try {
        std::fputs(body().c_str(), stdout);
    } catch (const std::exception& error) {
        std::fputs(error.what(), stdout);
        status = EXIT_FAILURE;
    }
    // Not _exit(): iceoryx signs off in a static destructor.
    std::exit(status);
}

}  // namespace

Process::Process(std::string name, const std::function<std::string()>& body) : name_(std::move(name)) {
    Pipe pipe = make_pipe();
    std::fflush(stdout);
    pid_ = ::fork();
    if (pid_ < 0) {
        throw_errno("cannot start " + name_);
    }
    if (pid_ == 0) {
        live(body, pipe.write);
    }
    output_ = std::move(pipe.read);
}

Process::~Process() {
    if (pid_ > 0) {
        ::kill(pid_, SIGTERM);
        ::waitpid(pid_, nullptr, 0);
    }
}

void Process::terminate() const {
    if (pid_ > 0) {
        ::kill(pid_, SIGTERM);
    }
}

bool Process::has_output() const {
    pollfd readable{output_.get(), POLLIN, 0};
    return ::poll(&readable, 1, 0) > 0;
}

bool Process::read_more() {
    std::array<char, 4096> part{};
    const ssize_t size = ::read(output_.get(), part.data(), part.size());
    if (size > 0) {
        said_.append(part.data(), static_cast<std::size_t>(size));
    }
    return size > 0;
}

void Process::wait_for(std::string_view text, std::size_t times) {
    for (std::size_t from = 0; times != 0;) {
        if (const std::size_t at = said_.find(text, from); at != std::string::npos) {
            from = at + text.size();
            --times;
        } else if (!read_more()) {
            throw Error(name_ + " did not start: " + said_);
        }
    }
}

std::string Process::finish() {
    while (read_more()) {
    }
    int status = 0;
    ::waitpid(std::exchange(pid_, 0), &status, 0);
    if (status != 0) {
        throw Error(name_ + " failed: " + (WIFSIGNALED(status) ? ::strsignal(WTERMSIG(status)) : said_));
    }
    return said_;
}

void become(std::vector<std::string> words) {
    std::vector<char*> pointers(words.size() + 1);
    for (std::size_t at = 0; at < words.size(); ++at) {
        pointers[at] = words[at].data();
    }
    ::execvp(pointers.front(), pointers.data());
    throw_errno("cannot run " + words.front());
}

std::vector<unsigned> allowed_cpus() {
    cpu_set_t set;
    if (::sched_getaffinity(0, sizeof set, &set) != 0) {
        throw_errno("cannot read this process's CPUs");
    }
    std::vector<unsigned> cpus;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &set)) {
            cpus.push_back(cpu);
        }
    }
    return cpus;
}

void pin_to_cpu(unsigned cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (::sched_setaffinity(0, sizeof set, &set) != 0) {
        throw_errno("cannot run on CPU " + std::to_string(cpu));
    }
}

}  // namespace weir::bench
