#include "core/fd.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/error.h"

namespace weir {

void Fd::reset(int fd) {
    if (fd_ >= 0) {
        ::close(fd_);
    }
    fd_ = fd;
}

Fd Fd::copy_of(int fd) {
    Fd copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
    if (!copy) {
        throw_errno("cannot copy a descriptor");
    }
    return copy;
}

Pipe make_pipe() {
    int ends[2];
    if (::pipe2(ends, O_CLOEXEC) != 0) {
        throw_errno("cannot make a pipe");
    }
    return {Fd(ends[0]), Fd(ends[1])};
}

Bell::Bell() : fd_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!fd_) {
        throw_errno("cannot make an eventfd");
    }
}

void Bell::ring() const {
    // The write fails only if the count is at its maximum, and then the descriptor is already readable.
    ::eventfd_write(fd_.get(), 1);
}

void Bell::clear() const {
    eventfd_t rings = 0;
    ::eventfd_read(fd_.get(), &rings);
}

}  // namespace weir
