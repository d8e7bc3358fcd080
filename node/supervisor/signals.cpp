#include "node/supervisor/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

#include "core/error.h"

namespace weir {

Signals::Signals() {
    sigset_t signals;
    ::sigemptyset(&signals);
    for (const int number : {SIGINT, SIGTERM, SIGCHLD}) {
        ::sigaddset(&signals, number);
    }
    // Under nohup a hang-up is to change nothing.
    struct sigaction hang_up {};
    if (::sigaction(SIGHUP, nullptr, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN) {
        ::sigaddset(&signals, SIGHUP);
    }
    // If it were ignored, the kernel would throw the children's exit statuses away.
    std::signal(SIGCHLD, SIG_DFL);
    ::sigprocmask(SIG_BLOCK, &signals, nullptr);
    fd_.reset(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
    if (!fd_) {
        throw_errno("cannot listen for signals");
    }
}

unsigned Signals::take_stops() {
    unsigned stops = 0;
    signalfd_siginfo signal{};
    while (::read(fd(), &signal, sizeof signal) == sizeof signal) {
        stops += signal.ssi_signo != SIGCHLD ? 1 : 0;
    }
    return stops;
}

}  // namespace weir
