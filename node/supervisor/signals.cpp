#include "node/supervisor/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "core/error.h"

namespace weir::node {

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
        const auto number = static_cast<int>(signal.ssi_signo);
        stops += number != SIGCHLD && !is_echo(number, static_cast<int>(signal.ssi_pid)) ? 1 : 0;
    }
    return stops;
}

bool Signals::is_echo(int number, int sender) {
    // When a terminal closes, both the shell and the kernel say so.
    if (number == SIGHUP) {
        return std::exchange(hung_up_, true);
    }
    // timeout(1) leads our process group, and signals first us and then the whole group.
    if (sender == 0 || sender != ::getpgrp()) {
        return false;
    }
    const Instant time = now();
    return time < std::exchange(echo_until_, time + 100ms);
}

}  // namespace weir::node
