#pragma once

#include <sys/epoll.h>

#include <array>
#include <functional>
#include <memory>

#include "core/error.h"
#include "core/fd.h"

namespace weir::transport::shmem {

/// Many descriptors behind one, which is readable while any of them is.
class ShmemWatchSet {
public:
    /// It must go before its descriptor closes: a peer's copy would keep the descriptor in the set.
    class Watched {
    public:
        Watched(const ShmemWatchSet& set, int fd, std::function<void()> handler,
                std::uint32_t events = EPOLLIN)
            : set_(set.fd()), fd_(fd), handler_(std::move(handler)) {
            epoll_event event{.events = events, .data = {.ptr = &handler_}};
            if (::epoll_ctl(set_, EPOLL_CTL_ADD, fd_, &event) != 0) {
                throw_errno("cannot watch a descriptor");
            }
        }
        Watched(const Watched&) = delete;
        Watched& operator=(const Watched&) = delete;
        ~Watched() { ::epoll_ctl(set_, EPOLL_CTL_DEL, fd_, nullptr); }

    private:
        int set_;
        int fd_;
        std::function<void()> handler_;
    };

    ShmemWatchSet() : fd_(::epoll_create1(EPOLL_CLOEXEC)) {
        if (!fd_) {
            throw_errno("cannot make an epoll set");
        }
    }

    /// Runs the handlers of those that are ready. A handler may add watches, but must drop none.
    void dispatch() const {
        std::array<epoll_event, 64> events;
        const int ready = ::epoll_wait(fd(), events.data(), events.size(), 0);
        for (int i = 0; i < ready; ++i) {
            (*static_cast<std::function<void()>*>(events[static_cast<std::size_t>(i)].data.ptr))();
        }
    }

    int fd() const { return fd_.get(); }

private:
    Fd fd_;
};

}  // namespace weir::transport::shmem
