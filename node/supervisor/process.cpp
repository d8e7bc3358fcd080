#include "node/supervisor/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "core/error.h"
#include "core/fd.h"

namespace weir::node {

std::string Exit::text() const {
    if (signal == 0) {
        return "exited with status " + std::to_string(status);
    }
    const char* name = ::sigabbrev_np(signal);
    return name != nullptr ? std::string("was killed by SIG") + name
                           : "was killed by signal " + std::to_string(signal);
}

Process::Process(const Settings& settings) : own_group_(settings.own_group) {
    std::vector<char*> arguments;
    for (const std::string& argument : settings.arguments) {
        arguments.push_back(const_cast<char*>(argument.c_str()));
    }
    arguments.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    if (settings.pass >= 0) {
        ::posix_spawn_file_actions_adddup2(&actions, settings.pass, passed_fd);
    }
    ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    ::posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    // A stray copy of a socket would hide its owner's death, and one of a lease would pin a pool for ever.
    ::posix_spawn_file_actions_addclosefrom_np(&actions, settings.pass >= 0 ? passed_fd + 1 : passed_fd);
    if (!settings.directory.empty()) {
        ::posix_spawn_file_actions_addchdir_np(&actions, settings.directory.c_str());
    }

    posix_spawnattr_t attributes;
    ::posix_spawnattr_init(&attributes);
    sigset_t signals;
    ::sigemptyset(&signals);
    if (settings.shielded) {
        ::sigprocmask(SIG_BLOCK, nullptr, &signals);
        // systemd's watchdog sends it to the whole unit. It is to end the supervisor, so that the devices
        // drain.
        ::sigaddset(&signals, SIGQUIT);
    }
    ::posix_spawnattr_setsigmask(&attributes, &signals);
    ::sigemptyset(&signals);
    ::sigaddset(&signals, SIGPIPE);
    ::posix_spawnattr_setsigdefault(&attributes, &signals);
    const int flags = POSIX_SPAWN_SETSIGMASK | (settings.shielded ? 0 : POSIX_SPAWN_SETSIGDEF) |
                      (own_group_ ? POSIX_SPAWN_SETPGROUP : 0);
    ::posix_spawnattr_setflags(&attributes, static_cast<short>(flags));

    const int error =
        ::posix_spawnp(&pid_, settings.program.c_str(), &actions, &attributes, arguments.data(), environ);
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&actions);
    if (error != 0) {
        throw_errno("cannot run '" + settings.program + "'", error);
    }
}

Process::~Process() {
    if (!exit_) {
        kill();
        ::waitpid(pid_, nullptr, 0);
    }
}

void Process::kill() const {
    // Until it has been waited for, its id cannot be another's.
    if (!exit_) {
        ::kill(own_group_ ? -pid_ : pid_, SIGKILL);
    }
}

std::optional<Exit> Process::poll() {
    int status = 0;
    if (!exit_ && ::waitpid(pid_, &status, WNOHANG) == pid_) {
        exit_ = WIFSIGNALED(status) ? Exit{.signal = WTERMSIG(status)} : Exit{.status = WEXITSTATUS(status)};
    }
    return exit_;
}

bool Process::is_suspended() const {
    siginfo_t change{};
    return !exit_ && ::waitid(P_PID, static_cast<id_t>(pid_), &change, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
           change.si_pid != 0;
}

bool Process::is_stopped() const {
    const Fd file(::open(("/proc/" + std::to_string(pid_) + "/stat").c_str(), O_RDONLY | O_CLOEXEC));
    std::array<char, 128> line{};
    if (::read(file.get(), line.data(), line.size() - 1) <= 0) {
        return false;
    }
    // "PID (NAME) STATE ...", where the name may hold brackets too.
    const std::string_view text = line.data();
    const std::string_view rest = text.substr(std::min(text.rfind(')'), text.size()));
    return rest.starts_with(") T") || rest.starts_with(") t");
}

}  // namespace weir::node
